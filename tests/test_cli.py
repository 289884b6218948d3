import json
import os
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from helpers import ROOT, TINY, cli, demo_rows

import whisperq
from whisperq.progress import progress

CLIP, TEXT = demo_rows(1)[0]


def test_help_imports_nothing_heavy():
    done = cli("compare", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"torch", "transformers", "numpy", "onnxruntime"}


def test_a_job_is_still_a_function_after_its_module_is_imported():
    from whisperq.compare import compare

    assert whisperq.compare is compare and callable(whisperq.evaluate)


def test_transcribe_prints_text_or_json():
    assert cli("transcribe", TINY, CLIP).stdout.startswith(TEXT[:12])
    done = cli("transcribe", TINY, CLIP, CLIP, "--format", "json", "--max-tokens", 3, "--fold", 16, "--batch-size", 2)
    first, second = map(json.loads, done.stdout.splitlines())
    assert list(first) == ["file", "text", "language", "segments", "generated_tokens", "stop_reason", "elapsed_s"]
    assert (second["language"], second["generated_tokens"], second["stop_reason"]) == ("en", 3, "max_tokens")
    assert list(first["segments"][0]) == ["start", "end", "text"] and "token limit" in done.stderr


def test_one_bad_file_is_reported_and_the_rest_are_done(small_model, tmp_path):
    (tmp_path / "bad.wav").write_text("no")
    done = cli("transcribe", small_model, tmp_path / "bad.wav", CLIP, "--batch-size", 2, "--out", tmp_path / "text")
    assert done.returncode == 1 and "bad.wav" in done.stderr
    assert len((tmp_path / "text").read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transcribe ./nowhere CLIP", "neither a folder nor a Hub id"),
        ("transcribe MODEL missing.wav", "missing.wav"),
        ("transcribe MODEL CLIP --runtime onx", "Did you mean 'onnx'"),
        ("transcribe MODEL CLIP --language xx", "no language 'xx'"),
        ("transcribe MODEL CLIP --device cuda", "needs a CUDA GPU"),
        ("transcribe MODEL CLIP --out CLIP --overwrite", "own input"),
        ("quantize MODEL --recipe w8a9 --out out", "Did you mean 'w8a8'"),
        ("export MODEL --to tflite --out out", "no export to 'tflite'"),
        ("evaluate MODEL --data deom --out out", "Did you mean 'demo'"),
        ("evaluate MODEL MODEL,runtim=onnx --data demo --out out", "Did you mean 'runtime'"),
        ("evaluate MODEL --data demo --out CLIP", "is a file"),
        ("compare MODEL --data demo --out out --samples 0", "--samples must be above 0"),
        ("compare MODEL --data demo --out out --batch-size 1,0", "--batch-size must be above 0"),
        ("compare MODEL --data demo --out out --max-wer-increase nan", "--max-wer-increase must be 0 or more"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(small_model, tmp_path, arguments, message):
    words = [word.replace("MODEL", str(small_model)).replace("CLIP", str(CLIP)) for word in arguments.split()]
    done = cli(*words, cwd=tmp_path)
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("Building")]
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert line.startswith("error: ") and message in line


def test_the_main_job_runs_from_a_wheel(small_model, tmp_path):
    # By way of the source archive, as a release is built.
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = (
        "import sys, whisperq; assert whisperq.__file__.startswith(sys.argv[2])\n"
        "report = whisperq.compare(sys.argv[1], data='demo', calibration='demo', samples=1, limit=1, fold=0, "
        "recipes=['w4a16'], out='out'); print(report.variants[1].scheme)"
    )
    site = str(tmp_path / "site")
    command = [sys.executable, "-c", script, small_model, site]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": site}, capture_output=True, text=True)
    assert done.stdout == "w4a16\n", done.stderr


def test_the_time_estimate_leaves_out_the_set_up(monkeypatch, caplog):
    clock = iter([100, 110])  # the first step ends after 100 s, and the second takes 10
    monkeypatch.setattr("whisperq.progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    with caplog.at_level("INFO", "whisperq"), progress("Work", 5) as advance:
        advance(1)
        advance(1)
    assert "Work: 40%, about 30 s left" in caplog.text
