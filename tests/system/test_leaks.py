"""What must not leave the machine, reach other users, or act on a terminal."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT

from whisperq.checkpoint.output import staged_folder
from whisperq.reporting.markdown import code_block, escape
from whisperq.system.files import write_text

WATCH = """
import os, sys
seen = []
def watch(event, about):
    if event == "import" and about[0] == "onnxruntime":
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
{}
assert set(seen) == {{"1"}}, seen
"""


@pytest.mark.parametrize(
    "use", ["from whisperq.audio.silero import Silero; Silero()", "import whisperq.runtimes.onnx.session"]
)
def test_onnx_runtime_never_loads_with_its_telemetry_on(use, tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, "-c", WATCH.format(use)], env=variables | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


def test_no_script_that_runs_outside_the_package_imports_onnx_runtime():
    scripts = [path for path in (ROOT / "whisperq").rglob("*.py") if '"__main__"' in path.read_text()]
    assert scripts and not [path for path in scripts if "onnxruntime" in path.read_text()]


@pytest.mark.skipif(os.name != "posix", reason="it needs modes")
def test_what_is_replaced_stays_as_private_as_it_was(tmp_path):
    (file := tmp_path / "a.txt").touch(0o600)
    (folder := tmp_path / "model").mkdir(0o700)
    write_text(file, "new")
    with staged_folder(folder) as stage:
        (stage / "weights").touch()
    assert [path.stat().st_mode & 0o777 for path in (file, folder)] == [0o600, 0o700]


def test_markdown_holds_no_control_character():
    assert "\x1b" not in escape("a\x1b[2Jb") + code_block("sh", "a\x1b[2Jb")
