import json
import os

import pytest
from helpers import TINY, cli, make_whisper

import whisperq


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["WHISPERQ_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # tests that want a GPU say so


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return make_whisper(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="session")
def small_w8a8(small_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("quantized") / "w8a8"
    return whisperq.quantize(small_model, "w8a8", out=out, calibration="demo", samples=2).folder


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The main job on the real whisper-tiny, as a user types it: (folder, finished process, report)."""
    out = tmp_path_factory.mktemp("compare") / "out"
    done = cli("compare", TINY, "--calibration", "demo", "--samples", 8, "--data", "demo", "--limit", 12, "--out", out)
    assert done.returncode == 0, done.stderr
    return out, done, json.loads((out / "report.json").read_text())
