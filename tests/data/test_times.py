"""Rows that are a part, or one channel, of their file."""

import json
import wave

import numpy as np
import pytest

import whisperq
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.sources import open_source
from whisperq.errors import InputError

RATE = 8000


def recording(path, seconds, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-3000, 3000, int(seconds * RATE) * channels, np.int16))


@pytest.fixture
def read(tmp_path):
    for name, seconds, channels in (("call", 10, 2), ("a", 2.5, 1), ("b", 4, 1)):
        recording(tmp_path / f"{name}.wav", seconds, channels)

    def entries(content, name="m.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return open_source(tmp_path / name, "evaluation", None, 0, tmp_path, ColumnChoice()).entries

    return entries


def table(names, first, second, files=("call", "call"), separator=";"):
    rows = f"file_name;{names};text\n{files[0]}.wav;{first};one\n{files[1]}.wav;{second};two\n"
    return rows.replace(";", separator)


def test_rows_become_clips_of_their_length(read, tmp_path):
    read(table("start;end", "1;3.5", "5;9", separator=","))
    assert [(clip.offset, clip.seconds) for clip in whisperq.inspect(tmp_path).clips] == [(1, 2.5), (5, 4)]


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        *(
            (names, "1;3.5", "5;9")
            for names in (
                "Start Time;End Time", "begin_time;end_time", "startTime;stopTime", "Start (s);End (s)", "from;to",
                "onset;offset", "segment_start;segment_end", "tmin;tmax", "start_offset;end_offset", "Début;Fin",
                "Startzeit;Endzeit", "t_start;t_end", "start_sec;end_sec", "Time In;Time Out", "开始时间;结束时间",
            )
        ),
        ("offset;duration", "1,0;2,5", "5,0;4,0"),
        ("start;length", "1;2.5", "5;4"),
        ("start;end;duration", "1;3.5;2", "5;9;4"),
        ("start;end", "1,000;3,500", "5,000;9,000"),
        ("start;end", "1.000;3.500", "5.000;9.000"),
        ("start;end", "00:00:01.000;00:00:03.500", "0:00:05;0:00:09"),
        ("start;end", "00:00:01,000;00:00:03,500", "00:00:05:000;00:00:09:000"),
        ("Start (mm:ss);End (mm:ss)", "0:01;0:03.5", "00:05;00:09"),
        ("start;end", "1s;3500 ms", "PT5S;0m9s"),
        ("start_ms;end_ms", "1000;3500", "5.000;9 000"),
        ("Begin Time - msec;Duration - msec", "1000;2500", "5000;4000"),
        ("start_sample;end_sample", "8000;28000", "40000;72000"),
        ("sample_start;sample_end;sampling_rate", "16000;56000;16000", "80000;144000;16000"),
        ("start_sample;duration_s", "8000;2.5", "40000;4"),
    ],
)  # fmt: skip
def test_however_times_are_named_and_written(read, caplog, names, first, second):
    assert [entry.span for entry in read(table(names, first, second))] == [(1, 2.5), (5, 4)]
    assert not caplog.text


def test_units_below_the_header_count_and_totals_do_not(read):
    entries = read('path,start,end,text\n,(ms),(ms),\ncall.wav,"1,000","3,500",one\nTotal,1000,3500,\n')
    assert [entry.span for entry in entries] == [(1, 2.5)]


def test_a_missing_end_is_that_of_the_file(read):
    assert [entry.span for entry in read(table("start;end", "1;", "2;3"))] == [(1, None), (2, 1)]
    with pytest.raises(InputError, match=r"1 row\(s\) have no start"):
        read(table("start;end", "1;", ";"))


def test_json_and_parquet_have_times_too(read, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [{"path": "call.wav", "start": start, "end": end, "text": "x"} for start, end in ((1, 3.5), (5, 9.0))]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "m.parquet")
    assert [entry.span for entry in read(json.dumps(rows), "m.json")] == [(1, 2.5), (5, 4)]
    assert [clip.seconds for clip in whisperq.inspect(tmp_path / "m.parquet").clips] == [2.5, 4]


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("start;end", "0;2.5", "2.5;6.5"),
        ("start;end", "1:01;1:03", "1:10;1:14"),
        ("start;end", "61000;63500", "70000;74000"),
        ("start;stop", "80000;100000", "160000;192000"),
        ("start_frame;end_frame", "100;175", "300;420"),
        ("offset;duration", "61;2.5", "70;4"),
    ],
)
def test_clips_that_are_already_cut_are_used_whole(read, caplog, names, first, second):
    assert [entry.span for entry in read(table(names, first, second, "ab"))] == [None, None]
    assert not caplog.text


def test_a_file_that_is_longer_than_its_one_part_is_cut(read):
    assert [entry.span for entry in read(table("start;end", "61;63.5", "5;9", ("a", "call")))] == [None, (5, 4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table("start;end", "1000;3500", "5000;9000"), r"unit of 'start' and 'end' is unclear.*10.0 s.*start_ms"),
        (table("start_frame;end_frame", "25;88", "125;225"), "a frame has no fixed length"),
        (table("start_ms;duration", "1000;2", "5000;4"), "line 2: 'start_ms' names its unit, and 'duration' does not"),
        (table("start;end", "1,250;3,500", "5;9", separator="\t"), "line 2: '1,250' may be 1.250 or 1250"),
        (table("start;end", "1;2", "00:00:05:12;00:00:09:00"), "line 3: '00:00:05:12' counts frames"),
        (table("start;end", "1;2", "5;5"), "line 3: It does not end after it starts"),
        (table("start;end", "1;2", ";9"), "line 3: It has an end, and nothing in 'start'"),
        (table("start;Start;end", "1;1;2", "5;5;9"), "two columns called"),
    ],
)
def test_unclear_times_are_refused(read, content, message):
    with pytest.raises(whisperq.InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("names", "first", "second", "named"),
    [
        ("start", "0", "1", "'start'"),
        ("start", "", "1", "'start'"),
        ("timestamp;duration", "1;2", "1;2", "'timestamp'"),
        ("Alku;Loppu", "0:01;0:02", "0:01;0:02", "'Alku'"),
    ],
)
def test_a_time_that_cannot_be_used_is_refused(read, names, first, second, named):
    with pytest.raises(InputError, match=f"{named} looks like a time.*`start` and `end`"):
        read(table(names, first, second, "ab"))


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("start_time;end_time", "2024-05-01 10:00:00;2024-05-01 10:00:10"),
        ("from;to;duration", "+4930123456;030654321;10"),
        ("time", "morning"),
    ],
)
def test_when_a_call_was_made_is_no_place_in_it(read, caplog, names, cells):
    assert [entry.span for entry in read(table(names, cells, cells, "ab"))] == [None, None] and not caplog.text


@pytest.mark.parametrize(
    ("first", "second", "files", "channels"),
    [
        ("A", "B", ("call", "call"), [0, 1]),
        ("Right", "left", ("call", "call"), [1, 0]),
        ("0", "1", ("call", "call"), [0, 1]),
        ("1", "2", ("call", "call"), [0, 1]),
        ("both", "B", ("call", "call"), [None, 1]),
        ("A", "B", "ab", [None, None]),
        ("phone", "web", "ab", [None, None]),
    ],
)
def test_a_channel_column_counts_where_it_is_clear(read, first, second, files, channels):
    assert [entry.channel for entry in read(table("channel", first, second, files))] == channels


@pytest.mark.parametrize("sides", [("1", "1"), ("4", "5"), ("agent", "customer"), ("A", "2")])
def test_a_channel_column_that_is_not_clear_is_refused(read, sides):
    with pytest.raises(InputError, match=r"channel column.*Write A and B"):
        read(table("channel", *sides, ("call", "call")))


def test_kaldis_fifth_field_is_a_channel_from_zero(read, tmp_path):
    (tmp_path / "wav.scp").write_text("r call.wav\n")
    entries = read("".join(f"u{at} r 1 2 {field}\n" for at, field in enumerate(["0", "1", "A", "b", ""])), "segments")
    assert [entry.channel for entry in entries] == [0, 1, 0, 1, None]
    with pytest.raises(whisperq.InputError, match="segments, line 1: 'agent' is not a channel"):
        read("u r 1 2 agent\n", "segments")
