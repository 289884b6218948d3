import json
import os
import subprocess
import sys
from operator import call

import numpy as np
import pytest
from helpers import ROOT

from benchmarks.gpu_check import __main__ as check
from benchmarks.gpu_check.cases import CASES
from benchmarks.gpu_check.models import SCHEMES, load_model
from benchmarks.gpu_check.tokens import check_tokens
from whisperq.runtimes.torch import network, program
from whisperq.runtimes.torch.engine import build_engine
from whisperq.runtimes.torch.linear import Target
from whisperq.runtimes.torch.loop import DeviceEngine

HIDDEN = "av jiwer pydantic onnx onnxruntime datasets compressed_tensors llmcompressor vllm ml_dtypes torchao".split()
HIDDEN += "psutil pynvml tenacity whisper_normalizer httpx2 pyarrow".split()


def run_check(folder, *options, site=""):
    """`site` runs at the start of each process."""
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({HIDDEN}))\n{site}")
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--out", folder / "out", *options]
    environment = os.environ | {"PYTHONPATH": str(folder), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    saved = folder / "out" / "gpu_check.json"
    return done, json.loads(saved.read_text()) if saved.exists() else None


@pytest.mark.slow
@pytest.mark.parametrize("schemes", [["float", "w8a8"], ["w4a16", "fp8"]], ids="+".join)
def test_the_rehearsal_runs_every_case_with_few_packages(tmp_path, schemes):
    done, report = run_check(tmp_path, "--device", "cpu", "--schemes", *schemes)
    assert done.returncode == 0, done.stdout + done.stderr
    cases, first = report["cases"], schemes[0]
    assert list(cases) == CASES and all(set(results) == set(schemes) for results in cases.values())
    assert cases["tokens-long"][first]["windows"] >= 6 and cases["tokens-single"][first]["distinct_tokens"] > 10
    assert set(cases["time-32"][first]["ms"]) == {"total", "features", "encoder", "decoder"}
    assert cases["time-64"][first]["floor_ms"]["encoder"] > cases["time-8"][first]["floor_ms"]["encoder"]
    assert cases["profile-1"][first]["launches_a_token"] > 20
    assert "say nothing about a card" in (tmp_path / "out" / "gpu_check.md").read_text()


# The first worker to draw random inputs, which the first case does, dies.
CRASH = """
if "worker.py" in sys.orig_argv[-1]:
    import os, torch
    def randn(*given, real=torch.randn, **options):
        if not os.path.exists({0!r}):
            os.mkdir({0!r})
            os.abort()
        return real(*given, **options)
    torch.randn = randn
"""


def test_a_real_checkpoint_is_checked_and_a_crash_costs_one_case(tmp_path, quantized):
    options = "--model", quantized["fp8"], "--schemes", "fp8", "--cases", "kernels", "tokens-single", "time-1"
    done, report = run_check(tmp_path, "--device", "cpu", *options, site=CRASH.format(str(tmp_path / "crashed")))
    assert done.returncode == 1 and report["outcome"] == "failed" and "fp8 as stored" in report["model"]
    crashed, checked, timed = (results["fp8"] for results in report["cases"].values())
    assert "died" in crashed["failure"] and checked["passed"] and "not timed" in timed["skipped"]


def test_with_no_card_it_says_so_in_one_line(tmp_path):
    done, report = run_check(tmp_path)
    assert (done.returncode, done.stdout, report) == (1, "", None)
    assert len(done.stderr.splitlines()) == 1 and "--device cpu" in done.stderr


def test_it_stops_on_time_and_keeps_what_it_has(tmp_path, monkeypatch):
    options = "--device cpu --schemes float --seconds 1.5 --out".split()
    monkeypatch.setattr(sys, "argv", ["gpu_check", *options, str(tmp_path)])
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(check, "STARTED", check.time.monotonic())
    assert check.main() == 1
    assert "ran out of time" in (text := (tmp_path / "gpu_check.md").read_text()) and "not reached" in text


def forget_the_fold(monkeypatch):
    widen = network.widen
    monkeypatch.setattr(network, "widen", lambda x, weights: widen(x, None if weights is None else 0 * weights))


def mix_up_the_clips(monkeypatch):
    fill = DeviceEngine._fill_features
    monkeypatch.setattr(DeviceEngine, "_fill_features", lambda self, into, windows: fill(self, into, windows[::-1]))


def lose_the_prefix(monkeypatch):
    prefill = program.Program.prefill
    monkeypatch.setattr(program.Program, "prefill", lambda self, *given: (prefill(self, *given), self.encode()))


@pytest.mark.parametrize(
    ("fault", "kind"), [(forget_the_fold, "folded"), (mix_up_the_clips, "batched"), (lose_the_prefix, "timestamps")]
)
def test_a_faulty_loop_fails_even_the_most_lenient_check(monkeypatch, fault, kind):
    weights, vocabulary = load_model(check.SMALL, "fp8")
    engine = DeviceEngine(build_engine(weights, vocabulary, Target.of("cpu")).steps, vocabulary, call)
    fault(monkeypatch)
    assert not check_tokens(engine, check._audio(None, 10), kind)["passed"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_the_same_model_rounded(scheme):
    name = "model.decoder.layers.0.fc1"
    plain, rounded = (load_model(check.SMALL, own)[0].linear(name) for own in ("float", scheme))
    error = np.linalg.norm(rounded.dequantized() - plain.values) / np.linalg.norm(plain.values)
    assert error < 0.12 and (error > 0) == (scheme != "float") and (scheme != "w4a16" or rounded.group_size == 64)
