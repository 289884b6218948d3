"""Text files in any encoding, and the flag that names one."""

import tracemalloc

import pytest

from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.readers.text import read_lines
from whisperq.data.sources import open_source
from whisperq.errors import InputError
from whisperq.scoring.terms import read_terms

POLISH = "Proszę zmienić mój adres"
LAYOUTS = {
    "table": {"metadata.csv": f"path,text\na.wav,{POLISH}\n"},
    "found table": {"calls.tsv": f"path\ttext\na.wav\t{POLISH}\n"},
    "json": {"m.json": f'[{{"path": "a.wav", "text": "{POLISH}"}}]'},
    "kaldi": {"wav.scp": "a a.wav\n", "text": f"a {POLISH}\n"},
    "beside": {"a.txt": POLISH, "b.wav": "", "b.txt": POLISH},
    "librispeech": {"1-2.trans.txt": f"a {POLISH}\n"},
    "subtitles": {"a.srt": f"1\n00:00:00,000 --> 00:00:01,000\n{POLISH}\n"},
}


def first_text(folder, files, saved, given=None):
    for name, content in {"a.wav": "", **files}.items():
        (folder / name).write_bytes(content.encode(saved))
    return open_source(folder, "evaluation", None, 0, folder, ColumnChoice(encoding=given)).entries[0].text


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_guess_is_shown_once_and_the_flag_corrects_it(tmp_path, caplog, layout):
    assert first_text(tmp_path, LAYOUTS[layout], "cp1250", given="cp1250") == POLISH and not caplog.text
    assert first_text(tmp_path, LAYOUTS[layout], "cp1250") == "Proszê zmieniæ mój adres"
    [warning] = caplog.messages
    assert "Windows-1252" in warning and "Proszê zmieniæ" in warning and "--encoding" in warning


@pytest.mark.parametrize("saved", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_needs_no_flag(tmp_path, caplog, saved):
    assert first_text(tmp_path, LAYOUTS["table"], saved) == POLISH and not caplog.text


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_outranks_the_flag(tmp_path, saved):
    assert first_text(tmp_path, LAYOUTS["table"], saved, given="cp1250") == POLISH


def test_the_demo_keeps_its_own_encoding(tmp_path):
    assert len(open_source("demo", "evaluation", None, 0, tmp_path, ColumnChoice(encoding="utf-16")).entries) == 80


@pytest.mark.parametrize(("given", "cause"), [(None, "is not text in UTF-8"), ("utf-8", "line 1 .* is not utf-8")])
def test_what_does_not_fit_names_the_flag(tmp_path, given, cause):
    with pytest.raises(InputError, match=f"metadata.csv.* {cause}.*--encoding"):
        first_text(tmp_path, {"metadata.csv": "path,text\na.wav,はい、そうです。\n"}, "shift_jis", given)


def test_terms_take_the_encoding(tmp_path):
    (tmp_path / "terms.txt").write_bytes("Łódź\n".encode("cp1250"))
    assert read_terms(tmp_path / "terms.txt", "cp1250") == ("Łódź",)


@pytest.mark.parametrize("saved", ["utf-8", "cp1252"])
def test_a_late_accent_is_found_in_little_memory(tmp_path, saved):
    (path := tmp_path / "m.csv").write_bytes("a.wav,Café au lait\n".encode(saved))
    assert next(read_lines(path)) == (1, "a.wav,Café au lait")  # loads the detector's tables
    path.write_bytes((b"a.wav," + b"word " * 200 + b"\n") * 6_000 + path.read_bytes())
    tracemalloc.start()
    accented = [line for _, line in read_lines(path) if not line.isascii()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accented == ["a.wav,Café au lait"] and peak < 3_000_000
