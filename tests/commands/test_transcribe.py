import json

import srt
import webvtt
from command_line import cli
from helpers import TINY, demo_audio, demo_rows, with_pauses, write_wav

CLIP, TEXT = demo_rows(1)[0]


def test_transcribe_prints_text_or_json():
    assert cli("transcribe", TINY, CLIP).stdout.startswith(TEXT[:12])
    done = cli("transcribe", TINY, CLIP, CLIP, "--format", "json", "--max-tokens", 3, "--fold", 16, "--batch-size", 2)
    first, second = map(json.loads, done.stdout.splitlines())
    assert list(first) == ["file", "text", "language", "segments", "generated_tokens", "stop_reason", "elapsed_s"]
    assert (second["language"], second["generated_tokens"], second["stop_reason"]) == ("en", 3, "max_tokens")
    assert list(first["segments"][0]) == ["start", "end", "text"] and "token limit" in done.stderr


def test_one_bad_file_is_reported_and_the_rest_are_done(tmp_path):
    (tmp_path / "bad.wav").write_text("no")
    quick = "--fold", 16, "--max-tokens", 3
    done = cli("transcribe", TINY, tmp_path / "bad.wav", CLIP, *quick, "--batch-size", 2, "--out", tmp_path / "text")
    assert done.returncode == 1 and "bad.wav" in done.stderr
    failed, heard = (tmp_path / "text").read_text().splitlines()
    assert heard and not failed
    assert cli("transcribe", TINY, CLIP, tmp_path / "bad.wav", CLIP, *quick).stdout == f"{heard}\n\n{heard}\n"


def test_the_command_writes_subtitles_and_goes_on_after_a_bad_file(tmp_path):
    long, short = write_wav(tmp_path / "long.wav", with_pauses(demo_audio(7))), demo_rows(1)[0][0]
    (tmp_path / "bad.wav").write_text("no audio")
    done = cli(
        "transcribe",
        TINY,
        long,
        tmp_path / "bad.wav",
        short,
        "--format",
        "srt",
        "--fold",
        16,
        "--out",
        tmp_path / "subs",
    )
    assert done.returncode == 1 and "bad.wav cannot be decoded" in done.stderr
    assert {path.name for path in (tmp_path / "subs").glob("[!.]*")} == {"long.srt", f"{short.stem}.srt"}
    cues = list(srt.parse((tmp_path / "subs" / "long.srt").read_text()))
    segments = json.loads(cli("transcribe", TINY, long, "--format", "json", "--word-timestamps", "--fold", 16).stdout)[
        "segments"
    ]
    assert " ".join(cue.content for cue in cues).split() == "".join(each["text"] for each in segments).split()
    assert {each["start"] for each in segments} <= {cue.start.total_seconds() for cue in cues}
    assert webvtt.from_string(cli("transcribe", TINY, short, "--format", "vtt", "--fold", 16).stdout).captions
    assert "Pass --out with a folder" in cli("transcribe", TINY, long, short, "--format", "vtt").stderr
