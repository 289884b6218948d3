import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import babble, write_table, write_wav

import whisperq
from whisperq import InputError
from whisperq.audio.decode import Span, load_audio
from whisperq.data.selection import selecting
from whisperq.data.sheet import write_sheet


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [[write_wav(Path(f"calls/{at}.wav"), babble(at)).name, f"q{at % 2}", "en"] for at in range(8)]
    write_table(Path("calls/metadata.csv"), ["file_name", "queue", "language"], rows)
    return "calls"


@pytest.fixture
def sheet(tmp_path):
    return tmp_path / "out" / "to-transcribe.csv"


def run(data, sheet=None, limit=None, wanted=slice(None), heard="heard", by=()):
    with selecting(by=by) as select:
        clips = select.evaluation(data, limit)
        if sheet:
            write_sheet(sheet, data, clips, [(clip.id, {"float": heard}) for clip in clips.clips[wanted]])
        return clips


def read(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def fill(sheet, *texts):
    rows = read(sheet)
    for row, text in zip(rows, texts, strict=False):
        row["transcription"] = text
    save(sheet, rows)
    return rows


def texts(clips):
    return [clip.text for clip in clips.clips]


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL},
        {"encoding": "cp1252", "delimiter": ";"},
        {"encoding": "utf-16", "delimiter": "\t"},
    ],
)
def test_a_sheet_gives_its_sources_sample_with_what_was_typed(calls, sheet, monkeypatch, saved):
    before = run(calls, sheet, limit=5, wanted=slice(4), by=["queue"])
    assert sheet.read_bytes().startswith(b"\xef\xbb\xbffile_name,transcription,language,float,")
    rows = fill(sheet, 'Café; "au",\nlait', "[No speech]", " ", "deleted")
    monkeypatch.chdir(sheet.parent)
    assert Path(rows[0]["file_name"]).is_file()
    after = run(save(Path("moved.csv"), rows[2::-1], **saved), limit=5, by=["queue"])
    assert [(clip.id, clip.columns) for clip in after.clips] == [(clip.id, clip.columns) for clip in before.clips]
    assert texts(after) == ['Café; "au",\nlait', "", None, None, None]
    assert (after.source, after.notes, after.clips[1].from_sheet) == ("moved.csv", (), True)
    assert [clip.text for clip in whisperq.inspect("moved.csv").clips if clip.text is not None] == texts(after)[:2]


@pytest.mark.parametrize("text", ["=1+1", "-5 degrees", "@home", "0042", "1e5", "March 3", "TRUE", "'=x"])
def test_no_text_becomes_a_formula_or_a_number(calls, sheet, text):
    run(calls, sheet, limit=1, heard=f"\t{text}")
    assert read(sheet)[0]["float"] == f"'{text}"
    fill(sheet, f"'{text}")
    run(sheet, sheet, limit=1)
    assert (read(sheet)[0]["transcription"], texts(run(sheet, limit=1))) == (f"'{text}", [text])


def test_the_split_is_that_of_the_source(calls, sheet):
    with selecting() as select:
        tuned, scored = select.both(calls, 3, calls, 4)
        write_sheet(sheet, calls, scored, [(scored.clips[0].id, {})])
        fill(sheet, "words")
        for calibration in (calls, sheet):
            again, typed = select.both(calibration, 3, sheet, 4)
            assert again.fingerprint == tuned.fingerprint
            assert [clip.id for clip in typed.clips] == [clip.id for clip in scored.clips]
            assert texts(typed) == ["words", None, None, None]


def test_a_named_source_keeps_its_own_transcripts(sheet):
    before = run("demo", sheet, limit=3)
    fill(sheet, "corrected")
    after = run(sheet, limit=3)
    assert (texts(after), after.synthetic) == (["corrected", *texts(before)[1:]], True)


def test_a_window_is_named_by_its_place_in_the_file(tmp_path, sheet):
    audio = load_audio(write_wav(tmp_path / "call.wav", babble(0, 40)))
    write_table(tmp_path / "m.csv", ["file_name", "offset"], [["call.wav", 2]])
    last = run(tmp_path / "m.csv", sheet, wanted=slice(1, None)).clips[1]
    [row] = fill(sheet, "the end")
    played = load_audio(row["file_name"], Span(float(row["offset"]), float(row["duration"])))
    assert np.array_equal(played, audio[-last.samples :])
    assert texts(run(sheet)) == [None, "the end"]


def test_audio_from_a_table_is_saved_beside_the_sheet_and_goes_with_it(tmp_path, sheet):
    wav = write_wav(tmp_path / "a.wav", babble(0))
    audio = load_audio(wav)
    pq.write_table(pa.table({"audio": [wav.read_bytes()]}), tmp_path / "a.parquet")
    wav.unlink()
    run(tmp_path, sheet)
    [row] = read(sheet)
    assert Path(row["file_name"]).parent == sheet.parent / "to-transcribe"
    assert np.array_equal(load_audio(row["file_name"]), audio)
    [clip] = run(save(tmp_path / "filled.csv", [row | {"transcription": "words"}])).clips
    assert (clip.id, clip.text) == ("a.parquet#0", "words")
    run(tmp_path, sheet, wanted=slice(0))
    assert not any(sheet.parent.iterdir())


def test_filled_rows_are_carried_along_after_the_blank_ones(calls, sheet):
    run(calls, sheet, wanted=slice(2))
    rows = fill(sheet, "zero")
    copy = save(Path("copy.csv"), [rows[1] | {"transcription": "one", "remark": "faint"}])
    run(copy, sheet, wanted=slice(3))
    assert [(row["transcription"], row["remark"]) for row in read(sheet)] == [("", ""), ("one", "faint"), ("zero", "")]
    run(calls, sheet, wanted=slice(0))
    assert texts(run(sheet))[:3] == ["zero", "one", None]
    assert list(sheet.parent.iterdir()) == [sheet]


@pytest.mark.parametrize("earlier", ["another source", "not a sheet", "another transcript"])
def test_a_file_that_cannot_be_carried_along_is_kept(calls, sheet, caplog, earlier):
    run("demo" if earlier == "another source" else calls, sheet, limit=1)
    [row], data = fill(sheet, "typed"), calls
    if earlier == "not a sheet":
        sheet.write_text("typed")
    if earlier == "another transcript":
        data = save(Path("copy.csv"), [row | {"transcription": "corrected"}])
    content = sheet.read_bytes()
    run(data, sheet, limit=1)
    assert (sheet.parent / "to-transcribe-earlier-1.csv").read_bytes() == content != sheet.read_bytes()
    assert "to-transcribe-earlier-1.csv" in caplog.text


def test_a_transcript_never_lands_on_other_audio(calls, sheet, caplog):
    run(calls, sheet)
    fill(sheet, "zero", "one")
    write_wav(Path("calls/0.wav"), babble(99))
    clips = run(sheet)
    assert texts(clips)[:2] == [None, "one"]
    assert clips.notes[0].startswith("1 filled row(s)") and "--limit" in caplog.text


def test_a_sheet_that_cannot_be_used_says_why(calls, sheet):
    run(calls, sheet, limit=1)
    [row] = fill(sheet, "typed")
    for rows, message in [
        ([row, row | {"transcription": "other"}], "lines 2 and 3 give one clip two transcripts"),
        ([row, row | {"whisperq_source": "demo"}], "rows from both"),
        ([{title: row[title] for title in list(row)[:-1]}], "needs one column called 'whisperq_source'"),
        ([row | {"whisperq_source": ""}], "Give the original data"),
    ]:
        with pytest.raises(InputError, match=message):
            run(save(Path("bad.csv"), rows))
    shutil.rmtree(calls)
    with pytest.raises(InputError, match=r"calls, which does not exist.*whisperq_source"):
        run(sheet)
