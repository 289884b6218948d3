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
def test_a_legacy_encoding_is_detected_and_the_flag_outranks_that(tmp_path, caplog, layout):
    assert first_text(tmp_path, LAYOUTS[layout], "cp1250") == POLISH and not caplog.text
    assert first_text(tmp_path, LAYOUTS[layout], "cp1250", given="cp1252") == "Proszê zmieniæ mój adres"


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("cp1250", "Dobrý den, chtěl bych změnit svou adresu"),
        ("cp1251", "Здравствуйте, я хочу изменить адрес"),
        ("cp1252", "Grüße aus München, ich möchte meine Adresse ändern"),
        ("cp1254", "Adresimi değiştirmek istiyorum"),
        ("gbk", "我想更改地址"),
        ("shift_jis", "はい、そうです。"),
        ("mac_roman", "Il a été très déçu"),
    ],
)
def test_each_script_keeps_its_letters(tmp_path, saved, text):
    assert first_text(tmp_path, {"metadata.csv": f'path,text\na.wav,"{text}"\n'}, saved) == text


@pytest.mark.parametrize("saved", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_needs_no_flag(tmp_path, caplog, saved):
    assert first_text(tmp_path, LAYOUTS["table"], saved) == POLISH and not caplog.text


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_outranks_the_flag(tmp_path, saved):
    assert first_text(tmp_path, LAYOUTS["table"], saved, given="cp1250") == POLISH


def test_the_demo_keeps_its_own_encoding(tmp_path):
    assert len(open_source("demo", "evaluation", None, 0, tmp_path, ColumnChoice(encoding="utf-16")).entries) == 80


def test_what_does_not_fit_names_the_flag(tmp_path):
    with pytest.raises(InputError, match=r"metadata.csv.* line 1 .* is not utf-8.*--encoding"):
        first_text(tmp_path, {"metadata.csv": "path,text\na.wav,はい、そうです。\n"}, "shift_jis", "utf-8")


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
