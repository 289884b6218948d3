"""Bad audio, kills, full disks, two runs at once, and inputs past the limits."""

import resource
import shutil
import subprocess
import sys
import tempfile

import pytest
from command_line import cli
from helpers import babble, write_clips, write_wav

import whisperq
from whisperq.checkpoint.output import staged_folder
from whisperq.checkpoint.record import Record
from whisperq.system.staging import scratch_folder


def test_a_full_disk_leaves_nothing_that_looks_whole(small_model, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a .pyc that was cut short
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, hard))  # Python ignores SIGXFSZ, so the write fails
    try:
        done = cli("quantize", small_model, "--recipe", "fp8", "--out", tmp_path / "q")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert done.returncode == 1 and "Free some space" in done.stderr.splitlines()[-1], done.stderr
    assert not list(tmp_path.iterdir())


KILLED_AT_A_RENAME = """
import os, sys
from pathlib import Path
from whisperq.checkpoint import Record
from whisperq.checkpoint.output import staged_folder

left, rename = int(sys.argv[2]), os.rename
def counted(*paths):
    global left
    left = left - 1 if left else os._exit(9)
    rename(*paths)
os.rename = counted
with staged_folder(Path(sys.argv[1])) as stage:
    (stage / "weights").write_text("second")
    Record(kind="checkpoint").write(stage)
"""


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_while_replacing_loses_nothing(tmp_path, renames):
    def make(text):
        with staged_folder(out) as stage:
            (stage / "weights").write_text(text)
            Record(kind="checkpoint").write(stage)

    out = tmp_path / "out"
    make("first")
    (out / "notes.txt").write_text("mine")
    assert subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, out, str(renames)]).returncode == 9
    assert not out.exists() or (out / "weights").read_text() in ("first", "second")
    make("third")
    assert [(out / name).read_text() for name in ("weights", "notes.txt")] == ["third", "mine"]
    assert list(tmp_path.iterdir()) == [out]


def test_a_killed_runs_scratch_is_cleared_and_a_live_ones_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dead, strangers = (
        write_wav(tmp_path / name / "a.wav", babble(0)) for name in ("whisperq-scratch-0a1b2c3d", "mine")
    )
    with scratch_folder() as live:
        (live / "clip").touch()
        with scratch_folder():
            assert (live / "clip").exists() and strangers.exists() and not dead.parent.exists()
    assert list(tmp_path.iterdir()) == [strangers.parent]


def test_overwrite_never_takes_an_input(small_model, small_w8a8, tmp_path):
    out = shutil.copytree(small_w8a8, tmp_path / "q")
    for given in ({"recipe": out / "recipe.yaml"}, {"calibration": write_clips(out / "audio", 1)}):
        with pytest.raises(whisperq.InputError, match="own input"):
            whisperq.quantize(small_model, out=out, overwrite=True, **given)
    for target in (out / "config.json", write_wav(tmp_path / "other.wav", babble(0))):
        assert "never replaced" in cli("transcribe", out, out / "audio/0.wav", "--out", target, "--overwrite").stderr
