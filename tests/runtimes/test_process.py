import sys
import tempfile
from contextlib import closing

import pytest

import whisperq
from whisperq.runtimes.process import messages
from whisperq.runtimes.process.parent import WorkerProcess


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def worker(action):
    script = f"""
import os, runpy
class Refusal(Exception): exit_status = 2
def load(request):
    print("the first cause", flush=True)
    {action}
runpy.run_path({messages.__file__!r})["serve"](load)"""
    return closing(WorkerProcess("w8a8", [sys.executable, "-c", script]))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("os.kill(os.getpid(), 9)", r"w8a8 died.*memory"),
        ("os._exit(3)", "status was 3, after: the first cause"),
        (r"raise RuntimeError('See the cause\nabove.')", "w8a8 failed with RuntimeError: See the cause above"),
    ],
)
def test_a_failed_worker_is_named_and_its_log_kept(logs, action, message):
    with worker(action) as child, pytest.raises(whisperq.WhisperqError, match=message) as caught:
        child.ask({})
    [log] = logs.iterdir()
    assert str(caught.value).endswith(f"Its log is in {log}") and "the first cause" in log.read_text()


def test_no_log_is_left_after_a_success_or_a_refusal(logs):
    with worker("return {'ready': True}, None") as child:
        assert child.ask({}) == {"ready": True}
    with worker("raise Refusal('Pass less.')") as child, pytest.raises(whisperq.InputError, match=r"^Pass less\.$"):
        child.ask({})
    assert not list(logs.iterdir())
