"""A runtime, added to a copy of the package as one module and one line in a table."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, write_clips

pytestmark = pytest.mark.xdist_group("extended")


def add(copy, toy, module, table, after, entry):
    shutil.copy(ROOT / "tests/support/toys" / toy, copy / "whisperq" / f"{module}.py")
    text = (path := copy / "whisperq" / table).read_text()
    assert text.count(after) == 1
    named = f"from whisperq.{module.replace('/', '.')} import {entry.removesuffix('()')}\n"
    path.write_text(named + text.replace(after, f"{after}    {entry},\n"))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    copy = tmp_path_factory.mktemp("extended")
    for name in ("whisperq", "recipes", "calibration"):
        shutil.copytree(ROOT / name, copy / name)
    add(copy, "echo_runtime.py", "runtimes/echo", "runtimes/table.py", "    ExecuTorchRuntime(),\n", "EchoRuntime()")

    def run(*arguments):
        command = [sys.executable, "-m", "whisperq", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(copy)}
        return subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def run(extended, small_model, small_w8a8, tmp_path_factory):
    """(folder, report, rows by name, lines) of one evaluation with the toy."""
    out = tmp_path_factory.mktemp("toys")
    clips = write_clips(out / "clips", 2)
    toys = ["--runtime", "onnx,echo"]
    done = extended("evaluate", small_model, small_w8a8, *toys, "--data", clips, "--out", out / "run")
    assert done.returncode == 0, done.stderr
    report = json.loads((out / "run/report.json").read_text())
    lines = [json.loads(line) for line in (out / "run/clips.jsonl").read_text().splitlines()]
    return out / "run", report, {row["name"]: row for row in report["variants"]}, lines


def test_a_toy_runtime_gets_its_rows_and_its_own_baseline(run):
    out, report, rows, lines = run
    assert [name for name, row in rows.items() if row["runtime"] == "echo"] == ["float-echo", "w8a8-echo"]
    assert (rows["float-echo"]["baseline"], rows["w8a8-echo"]["baseline"]) == ("float", "float-echo")
    assert sorted(line["text"] for line in lines if line["variant"] == "w8a8-echo") == ["e" * 10, "e" * 11]
    assert "Echo rows are a toy." in (out / "report.md").read_text() and "jinja2" in report["environment"]["versions"]
    for view in ("report.md", "report.html"):
        assert "it does not listen" in (out / view).read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fold", 3], "The echo runtime cannot fold the padding. Drop --fold, or pass --runtime onnx or torch."),
        (["--timestamps"], "The echo runtime has no timestamp rules."),
    ],
)
def test_the_toys_refusals_derive_from_their_declarations(extended, small_model, tmp_path, flags, message):
    done = extended("transcribe", small_model, write_clips(tmp_path, 1) / "0.wav", "--runtime", "echo", *flags)
    assert done.returncode == 2 and message in done.stderr
