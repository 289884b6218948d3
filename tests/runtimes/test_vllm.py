"""Our side of the vLLM runtime, with a stand-in for vLLM in another interpreter and for the GPU's driver."""

import shlex
import sys

import pytest
from command_line import cli
from helpers import ROOT, babble, write_program, write_recipe

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.evaluation import runner
from whisperq.options import Placement
from whisperq.runtimes import base
from whisperq.runtimes.placing import place
from whisperq.runtimes.table import RUNTIMES
from whisperq.runtimes.variant import Variant
from whisperq.runtimes.vllm.engine import llm_arguments
from whisperq.runtimes.vllm.names import unreachable_layers


@pytest.fixture
def python(tmp_path):
    """It has vLLM and NumPy, and cannot import whisperq or torch."""
    for name in ("whisperq", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    search = shlex.quote(f"{ROOT / 'tests/support/fake_vllm'}:{tmp_path}")
    return write_program(tmp_path / "python", f'PYTHONPATH={search} exec {shlex.quote(sys.executable)} "$@"')


@pytest.fixture
def card(monkeypatch):
    def install(name, capability, kernel=""):
        monkeypatch.syspath_prepend(ROOT / "tests/support/fake_nvml")  # workers inherit the path
        monkeypatch.setitem(sys.modules, "pynvml", None)  # so that what was there comes back
        del sys.modules["pynvml"]
        for variable, value in (
            ("CUDA_VISIBLE_DEVICES", "0"),
            ("FAKE_CARD", name),
            ("FAKE_CAPABILITY", capability),
            ("FAKE_KERNEL", kernel),
        ):
            monkeypatch.setenv(variable, value)

    return install


def test_long_audio_is_split_and_its_language_detected(small_model, python):
    result = whisperq.load(small_model, runtime_python=python).transcribe(babble(0, 45))
    assert (result.language, result.stop_reason, result.windows) == ("de", "eos", 2)
    assert sum(map(int, result.text.split())) in (449, 450)


@pytest.mark.parametrize(
    ("name", "capability", "kernel", "kernels"),
    [
        ("NVIDIA A100-SXM4-80GB", "8.0", "MarlinFP8ScaledMMLinearKernel", "weight-only"),
        ("NVIDIA H100 80GB HBM3", "9.0", "CutlassFP8ScaledMMLinearKernel", "native"),
    ],
)
def test_compare_on_a_gpu(small_model, python, card, tmp_path, name, capability, kernel, kernels):
    card(name, capability, kernel)
    report = whisperq.compare(
        small_model, data="demo", limit=1, recipes="fp8", runtime_python=python, out=tmp_path / "out"
    )
    assert [row.name for row in report.variants] == ["float", "fp8", "vllm-fp8", "float@32", "fp8@32", "vllm-fp8@32"]
    assert ([choice.batch_size for choice in report.choices], report.environment["gpu"]) == ([1, 32], name)
    for row in report.variants[1:3]:
        assert (row.runtime, row.device, row.kernels, row.peak_memory_bytes) == ("vllm", "cuda", kernels, 1000)
        assert f"kernels: {kernel}" in row.deviations and row.estimated_floor_ms


def test_fp8_on_a_cpu_is_emulated_and_its_memory_unknown(quantized, python):
    model = whisperq.load(quantized["fp8"], runtime_python=python)
    assert (model.execution.kernels, model.engine.peak_memory_bytes()) == ("emulated", None)


@pytest.mark.parametrize(("installed", "runtime"), [(True, "vllm"), (False, "torch")])
def test_the_default_on_a_gpu(small_model, card, python, monkeypatch, installed, runtime):
    card("NVIDIA L4", "8.9")
    monkeypatch.setattr(base, "find_spec", lambda name: installed or None)
    monkeypatch.setattr(sys, "executable", str(python))
    chosen = place(Variant(open_checkpoint(small_model)), Placement())
    assert (chosen.runtime, chosen.device) == (runtime, "cuda")


def test_variants_share_a_card_or_alternate(small_model, card, monkeypatch):
    card("NVIDIA H100", "9.0")
    variants = [Variant(open_checkpoint(small_model), "vllm", "cuda", 1, batch_size=32, label=name) for name in "abc"]
    needed = RUNTIMES["vllm"].memory_needed(variants[0])
    assert llm_arguments(variants[0], needed)["gpu_memory_utilization"] < 0.1
    assert runner.fitting_together(variants) == [variants]
    monkeypatch.setattr(runner, "free_memory_bytes", lambda device: 2.5 * needed)
    assert runner.fitting_together(variants) == [variants[:2], variants[2:]]


@pytest.mark.parametrize(
    ("arguments", "wrong"),
    [
        ({"targets": ["Linear"]}, 0),
        ({"targets": [r"re:.*\.encoder\.layers\.1\.(.*\.)?fc1$"]}, 0),
        ({"targets": ["model.encoder.layers.1.fc1"]}, 1),
        ({"targets": ["Linear"], "ignore": ["proj_out", "model.encoder.layers.0.fc2"]}, 1),
        ({"targets": [r"re:.*\.decoder\.layers\.1\.(.*\.)?self_attn\.q_proj$"]}, 2),
    ],
)
def test_a_recipe_that_vllm_would_misread_is_refused(small_model, python, tmp_path, arguments, wrong):
    recipe = write_recipe(tmp_path / "r.yaml", scheme="W8A8", **arguments)
    folder = whisperq.quantize(small_model, recipe, out=tmp_path / "q").folder
    assert len(unreachable_layers(open_checkpoint(folder))) == wrong
    if wrong:
        with pytest.raises(whisperq.InputError, match="wrong scheme"):
            whisperq.load(folder, runtime_python=python)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runtime", "vllm"], "'vllm' extra"),
        (["--runtime-python", "/no/such/python"], "is not a program"),
        (["--runtime", "vllm", "--fold", 16], "vllm runtime cannot fold"),
        (["--runtime", "torch", "--device", "cuda"], "needs a CUDA GPU"),
    ],
)
def test_what_is_missing_gets_one_line(small_model, tmp_path, options, message):
    done = cli("evaluate", small_model, "--data", "demo", "--limit", 1, "--out", tmp_path / "out", *options)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and message in line
