"""`transcribe` as a nightly job."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from command_line import cli, start
from helpers import TINY, demo_audio, demo_rows, with_pauses, write_call, write_wav
from media import write_media

import whisperq

QUICK = "--fold", 16, "--language", "en"


def transcribe(*arguments):
    return cli("transcribe", TINY, *arguments, *QUICK)


def written(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file())


def words(text):
    return set(re.findall(r"[a-z]{4,}", text.lower()))


@pytest.fixture(scope="module")
def audios():
    return demo_audio(4)


@pytest.fixture
def calls(tmp_path, audios):
    write_wav(tmp_path / "calls/a/call.wav", audios[0])
    write_wav(tmp_path / "calls/b/call.wav", audios[1])
    return tmp_path / "calls"


def test_a_folder_is_mirrored_and_only_what_is_new_is_done_again(calls, audios, tmp_path):
    out = tmp_path / "subtitles"
    write_media(calls / "b/call.mp3", "mp3", audios[2])
    (calls / "notes.txt").write_text("no audio")
    first = transcribe(calls, "--format", "srt", "--out", out)
    assert first.returncode == 0 and re.search(r"3 done, 0 skipped, 0 failed\. .* times real time", first.stderr)
    names = ["a/call.srt", "b/call.wav.srt", "b/call.mp3.srt"]
    assert written(out) == sorted(names)
    for name, (_, said) in zip(names, demo_rows(3), strict=True):
        assert len(words(said) & words((out / name).read_text())) > len(words(said)) / 2

    (out / names[1]).write_text("corrected by hand")
    write_wav(calls / "a/call.wav", audios[3])
    write_wav(calls / "a/call.flac.wav", audios[2])
    second = transcribe(calls, "--format", "srt", "--out", out)
    assert second.returncode == 0 and "2 done, 2 skipped, 0 failed" in second.stderr
    assert (out / names[1]).read_text() == "corrected by hand"
    assert words(demo_rows(4)[3][1]) & words((out / names[0]).read_text())


def test_no_file_is_replaced_that_was_edited_or_is_another_s(calls, audios, tmp_path):
    out = tmp_path / "text"
    (out / "a").mkdir(parents=True)
    (out / "a/call.txt").write_text("mine")
    first = transcribe(calls, "--out", out)
    assert first.returncode == 1 and "was not written here" in first.stderr and "1 done" in first.stderr
    (out / "b/call.txt").write_text("edited")
    write_wav(calls / "b/call.wav", audios[2])
    assert "was edited, and its recording has changed" in transcribe(calls, "--out", out).stderr
    assert [(out / name).read_text() for name in written(out)] == ["mine", "edited"]
    assert "2 done" in transcribe(calls, "--out", out, "--overwrite").stderr
    assert "another model or other options" in transcribe(calls, "--out", out, "--prompt", "Hello.").stderr


def test_a_name_stays_with_its_recording_when_a_namesake_arrives(calls, audios, tmp_path):
    transcribe(calls, "--out", tmp_path / "text")
    write_media(calls / "a/call.mp3", "mp3", audios[2])
    assert "1 done, 2 skipped" in transcribe(calls, "--out", tmp_path / "text").stderr
    assert written(tmp_path / "text") == ["a/call.mp3.txt", "a/call.txt", "b/call.txt"]


def test_its_own_text_beside_the_audio_is_no_reference(calls):
    assert transcribe(calls, "--out", calls).returncode == 0
    (calls / "a/call.txt").write_text("What was really said.")
    assert [clip.text for clip in whisperq.inspect(calls).clips] == ["What was really said.", None]


def test_a_killed_run_into_one_file_goes_on_with_nothing_lost_or_doubled(audios, tmp_path):
    paths = [write_wav(tmp_path / f"calls/{number:02}.wav", audios[number % 4]) for number in range(10)]
    out = tmp_path / "all.jsonl"
    arguments = tmp_path / "calls", "--format", "json", "--batch-size", 1, "--out", out
    with start("transcribe", TINY, *arguments, *QUICK) as process:
        while process.poll() is None and not (out.exists() and out.read_bytes().count(b"\n") >= 2):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    before = out.read_text().splitlines()
    with out.open("a") as file:
        file.write('{"file": "half a li')
    assert f"{10 - len(before)} done, {len(before)} skipped" in transcribe(*arguments).stderr
    lines = out.read_text().splitlines()
    assert lines[: len(before)] == before and [json.loads(line)["file"] for line in lines] == list(map(str, paths))

    out.write_text(out.read_text().replace("en", "EN", 1))
    assert "was edited since it was written" in transcribe(*arguments).stderr


def test_a_slash_makes_a_folder_and_the_longest_names_are_written(audios, tmp_path):
    for name in ("x" * 241 + ".wav", "y" * 252 + ".au"):
        shutil.copy(write_wav(tmp_path / "a.wav", audios[0]), tmp_path / name)
        assert transcribe(tmp_path / name, "--format", "json", "--out", f"{tmp_path}/out/").returncode == 0
    first, second = written(tmp_path / "out")
    assert first == "x" * 241 + ".json" and second.startswith("y" * 100)


def test_standard_input(audios, tmp_path):
    path = write_wav(tmp_path / "a.wav", audios[0])
    command = [sys.executable, "-m", "whisperq", "transcribe", TINY, "-", *map(str, QUICK)]
    assert (
        subprocess.run(command, input=path.read_bytes(), capture_output=True).stdout.decode() == transcribe(path).stdout
    )


def test_subtitles_are_readable_with_no_flag(audios, tmp_path):
    done = transcribe(write_wav(tmp_path / "a.wav", with_pauses(audios, 0.1)), "--format", "srt")
    cues = [block.splitlines()[2:] for block in done.stdout.strip().split("\n\n")]
    assert len(cues) >= 4 and all(len(lines) <= 2 and max(map(len, lines)) <= 42 for lines in cues)


def test_each_channel_is_heard_alone_and_merged_by_time(audios, tmp_path):
    turns = json.loads(
        transcribe(write_call(tmp_path / "a.wav", audios[:3]), "--channel", "each", "--format", "json").stdout
    )
    sides = [segment["channel"] for segment in turns["segments"]]
    assert [side for at, side in enumerate(sides) if sides[at - 1 : at] != [side]] == [1, 0, 1]

    size = min(map(len, audios[:2]))
    both = write_wav(tmp_path / "b.wav", np.stack([audios[0][:size], audios[1][:size]], axis=1))
    heard = whisperq.transcribe(TINY, both, channel="each", fold=16)[0]
    for side, (_, said) in enumerate(demo_rows(2)):
        own = words("".join(segment.text for segment in heard.segments if segment.channel == side))
        assert len(own & words(said)) > len(own) / 2

    twice = write_wav(tmp_path / "c.wav", np.stack([audios[0]] * 2, axis=1))
    assert {segment.channel for segment in whisperq.transcribe(TINY, twice, channel="each", fold=16)[0].segments} == {0}
