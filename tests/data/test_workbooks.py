"""Tables that are kept as spreadsheets."""

import csv
from datetime import time, timedelta

import openpyxl
import pytest
from helpers import babble, write_wav

import whisperq
from whisperq.data.selection import selecting
from whisperq.data.sheet import write_sheet

HEADER = ["File name", "Start", "End", "Transcription", "Speaker"]
ROWS = [["call.wav", 1, 3.5, "Café", 17], ["call.wav", time(0, 0, 5), timedelta(seconds=8.5), 1250, 17]]
CLIPS = [(1, 2.5, "Café", "17"), (5, 3.5, "1250", "17")]


@pytest.fixture
def folder(tmp_path):
    write_wav(tmp_path / "calls" / "call.wav", babble(0, 9))
    return tmp_path / "calls"


def workbook(**tabs):
    book = openpyxl.Workbook()
    for name, rows in tabs.items():
        tab = book.create_sheet(name)
        for row in rows:
            tab.append(row)
    return book


def understood(source):
    return [(clip.offset, clip.seconds, clip.text, clip.speaker) for clip in whisperq.inspect(source).clips]


@pytest.mark.parametrize("name", ["metadata.xlsx", "May.XLSX"])
def test_a_workbook_is_read_itself_or_in_its_folder(folder, name):
    book = workbook(notes=[["Read me"]], calls=[["Audio"], [], HEADER, *ROWS], old=[HEADER])
    book["old"].sheet_state = "hidden"
    book["calls"].merge_cells("A4:A5")
    book.save(folder / name)
    assert understood(folder) == understood(folder / name) == CLIPS


def test_a_text_table_comes_first_and_the_other_is_named(folder, caplog):
    workbook(calls=[HEADER, *ROWS]).save(folder / "metadata.xlsx")
    (folder / "metadata.csv").write_text("path,text\ncall.wav,all\n")
    assert understood(folder) == [(None, 9, "all", None)] and "metadata.xlsx is not" in caplog.text


@pytest.mark.parametrize(
    ("tabs", "message"),
    [
        ({"may": [HEADER, *ROWS], "june": [HEADER]}, r"several tabs \(may, june\)"),
        ({"may": [[], HEADER, ["call.wav", 1, "soon"]]}, "row 3: 'soon' is not a time"),
        ({"may": [["Recording", "Said"]]}, "--audio-column"),
        ({}, "holds no audio"),
    ],
)
def test_what_is_unclear_is_refused(folder, tabs, message):
    workbook(**tabs).save(folder / "m.xlsx")
    with pytest.raises(whisperq.InputError, match=message):
        whisperq.inspect(folder / "m.xlsx")


@pytest.mark.parametrize("name", ["m.xlsx", "m.xls", "m.ods"])
def test_a_broken_workbook_gets_a_message(folder, name):
    (folder / name).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(whisperq.InputError, match=f"{name} cannot be read as a spreadsheet"):
        whisperq.inspect(folder / name)


def test_a_sheet_to_transcribe_may_be_saved_as_one(folder, tmp_path):
    with selecting() as select:
        clips = select.evaluation(folder, None)
        write_sheet(tmp_path / "to-transcribe.csv", folder, clips, [(clips.clips[0].id, {})])
        with (tmp_path / "to-transcribe.csv").open(encoding="utf-8-sig", newline="") as file:
            header, row = csv.reader(file)
        row[header.index("transcription")] = "Proszę"
        workbook(sheet=[header, row]).save(tmp_path / "to-transcribe.xlsx")
        [clip] = select.evaluation(tmp_path / "to-transcribe.xlsx", None).clips
    assert (clip.text, clip.from_sheet) == ("Proszę", True)
