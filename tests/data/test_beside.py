"""What lies beside the recordings in a folder."""

import pytest

from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.sources import open_source

SRT = "1\n00:00:00,000 --> 00:00:01,000\n{\\an8}<i>Tom & Jerry</i>\nsay\n\n2\n00:00:01,000 --> 00:00:02,000\n42\n"
VTT = (
    "WEBVTT - a talk\n\nNOTE not said\n\nintro\n00:00.000 --> 00:01.000 align:start\n<v Ann>Tom &amp; Jerry\n\n"
    "last\n00:01.000 --> 00:02.000\nsay 42\n"
)
ROLLING = (
    "WEBVTT\nKind: captions\n\n00:00.000 --> 00:01.000\n \nTom<00:00.500><c> &amp; Jerry</c>\n\n"
    "00:01.000 --> 00:01.010\nTom &amp; Jerry\n \n\n"
    "00:01.010 --> 00:02.000\nTom &amp; Jerry\nsay<00:01.500><c> 42</c>\n"
)
SAID = "Tom & Jerry say 42"
OTHER = SRT.replace("say", "sagen")
UNSCORED = "IGNORE_TIME_SEGMENT_IN_SCORING"


def texts(folder, files, language=None, source=""):
    for name, content in {"talk.wav": "", **files}.items():
        (folder / name).write_text(content, encoding="utf-8")
    found = open_source(folder / source, "evaluation", None, 0, folder, ColumnChoice(), language)
    return [entry.text for entry in found.entries]


@pytest.mark.parametrize("source", ["", "talk.wav"])
@pytest.mark.parametrize(
    ("files", "language"),
    [
        ({"talk.srt": SRT}, None),
        ({"Talk.VTT": VTT}, None),
        ({"talk.wav.srt": SRT.replace("\n", "\r\n")}, None),
        ({"talk.en.srt": SRT, "talk.en.vtt": VTT}, None),
        ({"talk.en-US.vtt": ROLLING}, "en"),
        ({"talk.de.srt": OTHER, "talk.en.srt": SRT}, "en"),
        ({"talk.txt": SAID, "talk.srt": OTHER}, None),
    ],
)
def test_subtitles_are_a_transcript(tmp_path, caplog, files, language, source):
    assert texts(tmp_path, files, language, source) == [SAID] and not caplog.text


@pytest.mark.parametrize(
    ("files", "language", "hint"),
    [
        ({"talk.ass": ""}, None, "'talk.ass'"),
        ({"lecture.srt": SRT}, None, "'lecture.srt'"),
        ({"talk.de.srt": OTHER, "talk.en.srt": SRT}, None, "--language picks one"),
        ({"talk.de.srt": OTHER}, "en", "'talk.de.srt'"),
        ({"talk.srt": "plain words"}, None, "talk.srt is not valid SubRip"),
    ],
)
def test_subtitles_that_are_not_used_are_named(tmp_path, caplog, files, language, hint):
    assert texts(tmp_path, files, language) == [None]
    [warning] = caplog.messages
    assert f"{len(files)} subtitle file(s) are not used" in warning and hint in warning


def test_files_that_are_left_out_are_counted(tmp_path, caplog):
    names = ["a.zip", "b.zip", "REC001", "talk.txt", "README", "cover.jpg", "Thumbs.db", ".DS_Store"]
    assert texts(tmp_path, dict.fromkeys(names, "words")) == ["words"]
    [warning] = caplog.messages
    assert "3 file(s) are left out" in warning and "(2 .zip, 1 with no ending)" in warning


@pytest.mark.parametrize(
    "files",
    [
        {"talk.txt": UNSCORED, "then.wav": "", "then.txt": "words"},
        {"metadata.csv": f"path,text\ntalk.wav,{UNSCORED.lower()}\nthen.wav,words\n"},
        {"wav.scp": "a talk.wav\nb then.wav\n", "text": f"a <{UNSCORED}>\nb words\n"},
    ],
)
def test_nists_mark_for_an_unscored_segment_is_no_transcript(tmp_path, files):
    assert texts(tmp_path, files) == [None, "words"]
