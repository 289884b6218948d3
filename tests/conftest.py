import gc
import json
import os
import sys

import pytest
from command_line import cli
from helpers import ROOT, TINY, make_whisper, write_recipe
from in_process import InProcessWorker
from schemes import LAYERS

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.quantization import check
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.system.machine import default_threads

# torch is imported only where it is used: xdist's controller reads this file too, and the workers wait for it.

# The rooms with long tests go first, so that the workers end together.
FIRST = ["evaluation", "cli", "commands", "reporting", "benchmarks", "runtimes", "quantization", "decoding"]


def pytest_configure(config):
    os.environ["WHISPERQ_BFLOAT16"] = "0"  # float is held to other programs' float32; its own tests turn this on
    if config.option.markexpr != "gpu":  # a card changes the defaults that the other tests check
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    else:
        import torch

        if not torch.cuda.is_available():
            raise pytest.UsageError("torch sees no CUDA card here, so the GPU tests cannot run.")
    # Parallel workers get cores of their own, or each one's threads would spin against the other's.
    if worker := getattr(config, "workerinput", None):
        if hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            own = cores[int(worker["workerid"].removeprefix("gw")) :: worker["workercount"]] or cores
            os.sched_setaffinity(0, own)
    elif workers := config.getoption("numprocesses", None):
        # For them to inherit: BLAS and OpenMP size their pools on import, before a worker has its cores.
        os.environ["OMP_NUM_THREADS"] = str(max(1, default_threads() // workers))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make a million objects that never die, and each full collection would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its own objects as leaks


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.markexpr != "gpu":  # left out, since a skipped test would look like a pass
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    for item in items:
        if "tiny_run" in item.fixturenames:  # so that only one worker makes it
            item.add_marker(pytest.mark.xdist_group("tiny_run"))
        elif item.path.parent.name == "kernels":  # and only one compiles the plain tiles
            item.add_marker(pytest.mark.xdist_group("kernels"))
    items.sort(key=lambda item: [*FIRST, item.path.parent.name].index(item.path.parent.name))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(request, tmp_path_factory):
    """One for all workers, so that each model is converted once."""
    base = tmp_path_factory.getbasetemp()
    os.environ["WHISPERQ_CACHE"] = str((base.parent if hasattr(request.config, "workerinput") else base) / "cache")


@pytest.fixture(scope="session", autouse=True)
def _float_transcribes_once():
    """Each checkpoint's check needs float's side, and a hundred of them are made from the same few float models."""
    transcribe, known = check._reference, {}

    def reference(model, clip):
        rules = json.dumps(model.checkpoint.vocabulary.generation_config, sort_keys=True)
        key = model.checkpoint.digest, rules, model.execution, clip.recording.digest, clip.path, clip.language
        if key not in known:
            known[key] = transcribe(model, clip)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(check, "_reference", reference)
        yield


@pytest.fixture(autouse=True)
def _workers_in_process(request, monkeypatch):
    """Fixtures of a wider scope, such as `tiny_run`, are made before this, and so start real workers."""
    if not request.node.get_closest_marker("real_workers"):
        monkeypatch.setattr(WorkerProcess, "of_module", InProcessWorker)


@pytest.fixture(scope="session")
def no_audio(tmp_path_factory):
    """A source that is refused as soon as it is read."""
    return tmp_path_factory.mktemp("no_audio")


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
    recipes = "--recipe w8a8 --recipe w4a16 --recipe fp8".split()
    done = cli("compare", TINY, *recipes, *"--calibration demo --samples 8 --data demo --limit 3 --out".split(), out)
    assert done.returncode == 0, done.stderr
    return out, done, json.loads((out / "report.json").read_text())


@pytest.fixture(scope="session")
def mixed(small_model, tmp_path_factory):
    """(checkpoint, the same in transformers), with the layers of `LAYERS` quantized."""
    import torch

    from whisperq.runtimes.transformers.engine import load_pretrained

    folder = tmp_path_factory.mktemp("mixed")
    groups = {
        f"group_{index}": {"targets": [f"model.{name}"], "weights": weights, "input_activations": activations}
        for index, (name, (weights, activations, _)) in enumerate(LAYERS.items())
    }
    recipe = write_recipe(folder / "mixed.yaml", config_groups=groups)
    checkpoint = open_checkpoint(
        whisperq.quantize(small_model, recipe, out=folder / "q", calibration="demo", samples=1).folder
    )
    return checkpoint, load_pretrained(checkpoint, torch.float32)


@pytest.fixture(scope="session")
def quantized(small_model, small_w8a8, tmp_path_factory):
    """Scheme -> folder"""
    folder = tmp_path_factory.mktemp("schemes")
    recipes = {"w4a16": write_recipe(folder / "w4a16.yaml", scheme="W4A16", targets="Linear"), "fp8": "fp8"}
    made = {name: whisperq.quantize(small_model, recipe, out=folder / name).folder for name, recipe in recipes.items()}
    return {"float": small_model, "w8a8": small_w8a8, **made}


@pytest.fixture
def load_in(monkeypatch):
    """As `whisperq.load`, where the runtime `stock` is onnx on ONNX Runtime's own kernels."""

    def load(folder, runtime, **techniques):
        with monkeypatch.context() as patch:
            if runtime == "stock":
                patch.setenv("WHISPERQ_KERNELS", runtime)
            return whisperq.load(folder, runtime.replace("stock", "onnx"), **techniques)

    return load


@pytest.fixture
def short_probe(monkeypatch):
    """`profile` finds causes by counting work, which a few tokens show as well as many."""
    monkeypatch.setattr("whisperq.diagnose.profile._PROBE_TOKENS", 6)


@pytest.fixture
def card(monkeypatch):
    """Shows one card through a stand-in for the driver."""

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
