"""Users' files, as they keep them."""

import csv
import io
import json
import tracemalloc
from contextlib import chdir

import numpy as np
import pytest
from command_line import cli
from helpers import SPEECH, babble, needs_speech, write_wav
from hypothesis import given, settings
from hypothesis import strategies as st

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.data import sources
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.readers.kaldi import read_kaldi
from whisperq.data.readers.manifests import read_manifest
from whisperq.data.selection import selecting

SAID = {"a": "Café au lait", "b": "NA"}
CLEAN = "file_name,text,language\nclips/a.wav,Café au lait,en\nclips/b.wav,NA,en\n"
NEMO = "".join(
    json.dumps({"audio_filepath": f"clips/{name}.wav", "duration": 0.9, "text": text}) + "\n"
    for name, text in SAID.items()
)


@pytest.fixture
def folder(tmp_path):
    for name in SAID:
        write_wav(tmp_path / "clips" / f"{name}.wav", babble(ord(name)))
    (tmp_path / "clips" / "._a.wav").write_bytes(b"resource fork")
    return tmp_path


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def understood(source, **options):
    return [(clip.file[-5], clip.text, clip.seconds) for clip in whisperq.inspect(source, **options).clips]


SAVED = {
    "mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.replace("language", "language,note")
    .replace(",en", ",en,Il a été très déçu")
    .encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("en\n", "en\n,,\n \n"),
    "title": 'Audio\n"Calls, May",,\n\n' + CLEAN,
    "backslashes": CLEAN.replace("clips/", ".\\clips\\"),
    "header spelling": CLEAN.replace("file_name,text", " File Name , TRANSCRIPT"),
    "languages": CLEAN.replace("lait,en", "lait,English").replace("NA,en", "NA,EN-us"),
    "all quoted": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "joined": CLEAN.replace("clips/b", "\ufefffile_name,text,language\nclips/b"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "keyboards": CLEAN.replace("é au", "e\u0301\u00a0au").replace("lait,en", "lait,ｅｎ").replace("NA,en", "NA,en."),
    "empty columns": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_a_table_was_saved(folder, way):
    write(folder, {"metadata.csv": SAVED[way]})
    assert understood(folder) == [("a", "Café au lait", 1), ("b", "NA", 1)]
    assert whisperq.inspect(folder).languages == {"en": 2}


LAYOUTS = {
    "nemo": {"train_manifest.json": NEMO},
    "json list": {"data.json": json.dumps([json.loads(line) for line in NEMO.splitlines()], indent=1)},
    "audiofolder": {"metadata.jsonl": NEMO.replace("audio_filepath", "file_name").encode("utf-16")},
    "common voice": {
        "validated.tsv": "client_id\tpath\tsentence\nx\ta.wav\tCafé au lait\ny\tb.wav\tNA\n",
        "other.tsv": "client_id\tpath\tsentence\nz\tc.wav\tno\n",
    },
    "ljspeech": {"metadata.csv": "clips/a|Café, 1|Café au lait\nb|NA|\n"},
    "ljspeech from a spreadsheet": {"metadata.csv": '# May\nCalls||\n"a"|"1"|"Café au lait"|\nb|NA||\n'},
    "no header": {"m.tsv": "a.wav\tCafé au lait\nb.wav\tNA\n"},
    "ljspeech with commas": {"metadata.csv": "a,Cafe au lait,Café au lait\nb,N/A,NA\n"},
    "json from a chat": {"m.json": f"```json\n// calls\n[{NEMO.strip().replace(chr(10), ',')}]\n```"},
    "kaldi": {"wav.scp": "one clips/a.wav\ntwo\tclips\\b.wav\n", "text": "two NA\r\none  Café au lait\r\n"},
    "librispeech": {"clips/1-2.trans.txt": "a Café au lait\nb NA\n"},
    "beside": {"clips/a.txt": "Café\nau lait\n".encode("cp1252"), "clips/b.wav.TXT": "NA", "clips/a.json": "{}"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(folder, layout):
    write(folder, LAYOUTS[layout])
    assert understood(folder) == [("a", "Café au lait", 1), ("b", "NA", 1)]


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (['"Hello" he said', 'a 5" nail'], ['"Hello" he said', 'a 5" nail']),
        (['"Open', 'shut"'], ['"Open', 'shut"']),  # by the format's rules, one cell that swallows a row
        (['"two\nlines, and ""this"""', '"x"'], ['two\nlines, and "this"', "x"]),
    ],
)
def test_stray_quotes_lose_no_row(folder, cells, texts):
    write(folder, {"m.csv": f"path,text\na.wav,{cells[0]}\nb.wav,{cells[1]}\n"})
    assert [text for _, text, _ in understood(folder / "m.csv")] == texts


def test_a_quoted_cell_may_hold_a_tab_or_a_line_break(folder):
    write(folder, {"m.tsv": 'path\ttext\tlang\na.wav\t"one\ttwo"\ten\nb.wav\t"one\ntwo"\ten\n'})
    assert [text for _, text, _ in understood(folder)] == ["one\ttwo", "one\ntwo"]


def test_paths_start_at_one_place_for_all_rows(folder):
    write(folder, {"data/train/m.csv": CLEAN})
    assert not whisperq.inspect(folder / "data/train").problems
    write_wav(folder / "data/train/clips/a.wav", babble(0))
    [problem] = whisperq.inspect(folder / "data/train").problems
    assert "train/clips/b.wav does not exist" in problem


def test_unusual_columns_are_named(folder, caplog):
    write(folder, {"m.csv": "Recording,text,Said\na.wav,no,yes\n"})
    assert understood(folder, audio_column="recording", text_column="Said") == [("a", "yes", 1)]
    with pytest.raises(whisperq.InputError, match=r"--text-column 'sayd' is in none.*Said"):
        understood(folder / "m.csv", audio_column="Recording", text_column="sayd")
    write(folder, {"m.csv": "path,Said\na.wav,yes\n"})
    assert understood(folder) == [("a", None, 1)] and "name it with --text-column" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"metadata.csv": "path,Text,text \na.wav,x,y\n"}, "two columns called"),
        ({"metadata.csv": "path,text\n\n,x\n"}, "line 3 names no audio file"),
        ({"metadata.csv": "path,text\na.wav," + "x" * 2_000_001}, "line 2 is over the limit"),
        ({"metadata.jsonl": NEMO + '{"path": "a.wav"'}, "line 3 is not JSON"),
        ({"metadata.jsonl": '{"path": "a.wav", "text": ["x"]}'}, "line 1: 'text' holds a list"),
        ({"metadata.jsonl": '{"path": "a.wav", "offset": "soon"}'}, "line 1: 'soon' is not a time"),
        ({"metadata.jsonl": '{"a":' * 100_000}, "nested too deep"),
        ({"metadata.csv": CLEAN, "metadata.jsonl": NEMO}, "Give the one to read"),
        ({"dev.json": NEMO, "test.json": NEMO}, r"several manifests \(dev.json, test.json\)"),
        ({"wav.scp": "r clips/a.wav", "segments": "u r 2 1"}, "segments, line 1: It does not end after"),
        ({"wav.scp": "r clips/a.wav", "segments": "u s 0 1"}, "which wav.scp lacks"),
        ({"wav.scp": "r clips/a.wav", "text": "r one\nr two"}, "text, line 2: r is there twice"),
    ],
)
def test_what_is_ambiguous_names_its_place(folder, files, message):
    write(folder, files)
    with pytest.raises(whisperq.InputError, match=message):
        whisperq.inspect(folder)


def test_a_piped_entry_is_refused_and_never_run(folder):
    write(folder, {"wav.scp": f"one clips/a.wav\ntwo touch {folder}/ran |\n"})
    done = cli("inspect", folder)
    assert done.returncode == 2 and "wav.scp, line 2 is a piped command" in done.stderr
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    "files",
    [
        {
            "m.json": "".join(
                json.dumps({"audio_filepath": "long.wav", "offset": at, "duration": 2, "text": f"at {at}"}) + "\n"
                for at in (0, 5)
            )
        },
        {"wav.scp": "r long.wav", "segments": "u0 r 0 2\nu5 r 5.0 7.0", "text": "u0 at 0\nu5 at 5"},
    ],
)
def test_parts_become_clips_of_their_own(tmp_path, files):
    whole = load_audio(write_wav(tmp_path / "long.wav", babble(0, 9)))
    write(tmp_path, files)
    with selecting() as select:
        first, second = select.evaluation(tmp_path, None).clips
    assert (first.text, second.text) == ("at 0", "at 5") and first.id != second.id
    assert np.array_equal(first.audio(), whole[:32_000]) and np.array_equal(second.audio(), whole[80_000:112_000])


def test_a_sample_of_a_long_manifest_is_even_and_takes_no_more_memory(tmp_path, monkeypatch):
    def sample(rows):
        (tmp_path / "m.csv").write_text("path,text\n" + "".join(f"{row}.wav,words\n" for row in range(rows)))
        tracemalloc.start()
        source = sources.open_source(tmp_path / "m.csv", "evaluation", 100, 0, tmp_path, ColumnChoice())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert source.listed == rows
        return peak, np.mean([int(entry.name[:-4]) for entry in source.entries]) / rows

    monkeypatch.setattr(sources, "_LEAST_POOL", 5000)
    (small, _), (large, middle) = sample(6_000), sample(60_000)
    assert large < 1.2 * small and middle == pytest.approx(0.5, abs=0.02)


@needs_speech
def test_real_manifests():
    speech = whisperq.inspect(SPEECH / "manifests/ljspeech")
    assert (len(speech.clips), speech.problems, speech.clips[1].text) == (8, [], "in being comparatively modern.")
    assert whisperq.inspect(SPEECH / "manifests/audiofolder").clips[0].text == "句子零一文字"
    assert whisperq.inspect(SPEECH / "manifests/commonvoice").clips[0].text.startswith("The applicants")
    voice = whisperq.inspect(SPEECH / "commonvoice-de/validated.tsv", limit=5)
    assert (voice.listed, voice.problems, voice.languages) == (100, [], {"de": 5})
    with pytest.raises(whisperq.InputError, match="piped command"):
        whisperq.inspect(SPEECH / "manifests/kaldi")


TEXTS = st.text(st.sampled_from(list('ab ,;"\t\n|é中\\\u2028')), min_size=1).map(str.strip).filter(bool)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(TEXTS, min_size=1, max_size=4),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([1, -1]),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, delimiter, quoting, encoding, order):
    buffer, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    rows = [["path", "speaker", "text"], *([f"{at}.wav", "s", text] for at, text in enumerate(texts))]
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(row[::order] for row in rows)
    path.write_bytes(buffer.getvalue().encode(encoding))
    assert [(entry.name, entry.text) for entry in read_manifest(path)] == [(row[0], row[2]) for row in rows[1:]]


SCRAPS = [
    *(bytes([byte]) for byte in b'\0\n\r\t ",;|[]{}:\\\xff\xfe\xe9-'),
    b"path",
    b"offset",
    b"1e999",
    b"null",
    b"~",
]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            ("m.csv", CLEAN),
            ("m.csv", "a|x|y\nb|z\n"),
            ("m.json", NEMO.replace("dur", 'offset": 1, "dur')),
            ("m.json", LAYOUTS["json list"]["data.json"]),
            ("m.tsv", SAVED["tabs"]),
            ("wav.scp", "r a.wav\n"),
            ("segments", "u r 0 1\n"),
            ("text", "u x\n"),
        ]
    ),
    st.lists(
        st.tuples(st.integers(0, 120), st.integers(0, 6), st.sampled_from(SCRAPS) | st.binary(max_size=3)), max_size=6
    ),
)
def test_no_damage_gives_more_than_a_message(tmp_path_factory, start, edits):
    folder = tmp_path_factory.getbasetemp() / "fuzzed/data/train"  # audio is also looked for two folders up
    name, content = start[0], bytearray(start[1].encode())
    for at, length, scrap in edits:
        content[at : at + length] = scrap
    write(folder, {"wav.scp": "r a.wav\n", "segments": "u r 0 1\n", "text": "u x\n", name: bytes(content)})
    try:
        entries = list(read_manifest(folder / name)) if name.startswith("m.") else read_kaldi(folder, list)
    except whisperq.InputError as error:
        assert str(folder) in str(error)
    else:
        with chdir(folder):  # and in the working folder
            paths = [entry.path() for entry in entries]
        assert all(entry.name and isinstance(entry.text, str | None) for entry in entries)
        # No audio exists, so each path stays the one that was written.
        if name.startswith("m."):
            assert paths == [folder / entry.name for entry in entries]
        elif name == "wav.scp":
            assert all(path.is_absolute() for path in paths)
        else:
            assert set(paths) <= {folder / "a.wav"}
