"""Channels, tracks and the timeline, from a file to clips and transcripts."""

import csv
import os
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import DEMO, babble, write_table, write_wav
from media import write_media

import whisperq
from whisperq.audio.decode import load_audio
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Entry
from whisperq.data.copies import Distinct
from whisperq.data.scanning import scan
from whisperq.data.selection import selecting
from whisperq.data.sheet import write_sheet
from whisperq.decoding import Decoded, Model
from whisperq.errors import InputError
from whisperq.options import AudioOptions, DataOptions


def write_stereo(path, seed=0, seconds=2):
    return write_wav(path, np.stack([babble(seed, seconds), babble(seed + 100, seconds)], axis=1))


def test_clips_and_windows_are_of_the_chosen_channel(tmp_path, caplog):
    short, long = write_stereo(tmp_path / "short.wav"), write_stereo(tmp_path / "long.wav", 1, 40)
    with selecting(DataOptions(channel=1)) as selector:
        tuning, scored = selector.both("demo", 1, tmp_path, None)
        *windows, clip = scored.clips
        assert np.array_equal(clip.audio(), load_audio(short, channel=1)) and not clip.is_whole_file
        assert np.array_equal(np.concatenate([window.audio() for window in windows]), load_audio(long, channel=1))
        assert tuning.clips[0].path.is_relative_to(DEMO) and not caplog.messages


def test_each_side_of_a_call_is_a_clip_of_its_own(tmp_path):
    path = write_wav(tmp_path / "a.wav", np.stack([babble(0, 2), babble(0, 2), babble(0, 2) / 3], axis=1))
    sides = [scan(Entry("a", path, channel=channel), AudioOptions(channel=0)) for channel in range(3)]
    assert [side.channel for side in sides] == [0, 1, 2] and len({side.entry.label for side in sides}) == 3
    assert list(map(Distinct(4).add, [*sides, sides[2]])) == [True, True, True, False]


def test_a_late_track_is_scored_without_the_wait(tmp_path):
    path = write_media(tmp_path / "a.mkv", "pcm_f32le", audio := babble(0, 4), start=8)
    table = write_table(tmp_path / "a.csv", ["file_name", "offset", "duration"], [["a.mkv", 10, 1]])
    with selecting() as selector:
        [whole], [part] = (selector.evaluation(source, None).clips for source in (path, table))
    assert np.array_equal(whole.audio(), audio) and whole.span.start == 8 and not whole.is_whole_file
    assert np.array_equal(part.audio(), audio[32_000:48_000])


def test_the_sheet_names_the_channel_and_comes_back(tmp_path):
    path, sheet = write_stereo(tmp_path / "a.wav"), tmp_path / "to-transcribe.csv"
    with selecting(DataOptions(channel=1)) as selector:
        clips = selector.evaluation(path, None)
        write_sheet(sheet, path, clips, [(clips.clips[0].id, {})])
    [row] = csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())
    assert row["channel"] == "1" and "track" not in row
    write_table(sheet, list(row), [(row | {"transcription": "typed"}).values()])
    assert whisperq.inspect(sheet, channel=1).clips[0].text == "typed"


def test_a_folder_gets_few_warnings_and_its_cut_file_is_bad(tmp_path, caplog):
    paths = [write_stereo(tmp_path / f"{seed}.wav", seed) for seed in range(6)]
    os.truncate(paths[0], 60_000)
    for choose in ("evaluation", "calibration"):
        with selecting() as selector, pytest.raises(InputError, match=r"0.wav is cut short"):
            getattr(selector, choose)(tmp_path, 6)
    with selecting(DataOptions(skip_bad=True)) as selector:
        scored = selector.evaluation(tmp_path, None)
        assert all(len(clip.audio()) == clip.samples for clip in scored.clips)
    assert sum("--channel" in message for message in caplog.messages) == 4
    assert sum(f"{paths[0]} is cut short" in message for message in caplog.messages) == 1
    assert scored.notes == ("Skipped: 0.wav.",)
    assert [len(clip.warnings) for clip in whisperq.inspect(tmp_path).clips] == [0, 1, 1, 1, 1, 1]
    assert "has no channel 2" in whisperq.inspect(paths[1], channel=2).problems[0]


@pytest.mark.parametrize("refusals", [{}, {"timestamps": "It has no timestamp rules."}])
def test_a_job_hears_the_choice_and_keeps_the_timeline(tmp_path, small_model, refusals):
    heard, wanted = [], babble(1, 2)
    engine = Mock(decode=lambda windows, *_: heard.append(windows[0].audio) or [Decoded((70,), "en", "eos")])
    engine.batch_size = 1
    model = Model(engine, open_checkpoint(small_model), refusals=refusals)
    tracks = babble(0, 2), np.stack([babble(2, 2), wanted], axis=1)
    video = write_media(tmp_path / "a.mkv", "pcm_f32le", *tracks, start=8)
    [segment] = model.transcribe(video, "en", channel=1, track=1).segments
    assert (segment.start, segment.end) == (8, 10)
    model.transcribe(wanted * 2**15, "en")
    assert [np.array_equal(audio, wanted) for audio in heard] == [True, True]
    with pytest.raises(whisperq.InputError, match="has no channel 1"):
        model.transcribe(wanted, "en", channel=1)
