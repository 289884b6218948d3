"""The table of runtimes, and which one runs a model where."""

import os
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from whisperq.checkpoint import Checkpoint
from whisperq.errors import InputError, check_not_negative, check_positive, did_you_mean, needs_extra
from whisperq.files import PathLike
from whisperq.machine import check_device_name, default_threads, gpu_name
from whisperq.runtimes.capacity import check_exportable


@dataclass(frozen=True)
class Runtime:
    """What `whisperq.runtimes.<name>` can do. Each such module has these functions of (checkpoint, settings):

    `prepare` does the slow work that can be shared between processes, and says whether the kernels are real.
    `open_engine` loads the model. A runtime that exports also has `export(checkpoint, folder)`.
    """

    devices: tuple[str, ...]
    packages: tuple[str, ...]  # whose versions a report names
    folds: bool = False
    drafts: bool = False
    exports: bool = False
    extra: str | None = None  # the module that its extra, of the same name as the runtime, installs
    rounds: int = 5  # of an evaluation; each starts a new process


RUNTIMES = {
    "onnx": Runtime(("cpu",), ("onnxruntime",), folds=True, drafts=True, exports=True),
    "torch": Runtime(("cpu", "cuda", "mps"), ("torch",), folds=True, drafts=True),
    "vllm": Runtime(("cpu", "cuda"), (), rounds=3),  # it takes a minute to start
    "transformers": Runtime(("cpu", "cuda"), ("transformers", "torch", "compressed-tensors"), drafts=True),
    "ctranslate2": Runtime(("cpu",), ("ctranslate2",), exports=True, extra="ctranslate2"),
    "ggml": Runtime(("cpu",), ("pywhispercpp",), exports=True, extra="pywhispercpp"),
    "executorch": Runtime(("cpu",), ("executorch",), exports=True, extra="executorch"),
}


@dataclass(frozen=True)
class Settings:
    runtime: str
    device: str
    threads: int
    fold: int | None = None
    batch_size: int = 1  # the largest that will be asked for
    quantization: str | None = None  # done by the runtime as it loads
    runtime_python: str | None = None
    draft: str | None = None  # its folder
    draft_name: str | None = None  # as the user gave it
    draft_fold: int | None = None

    @property
    def module(self) -> ModuleType:
        return import_module(f"whisperq.runtimes.{self.runtime}")


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(
            f"There is no runtime '{name}'.{did_you_mean(name, RUNTIMES)} Choose from: {', '.join(RUNTIMES)}."
        )
    return RUNTIMES[name]


def choose_settings(
    checkpoint: Checkpoint,
    runtime: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    fold: int | None = None,
    *,
    batch_size: int = 1,
    quantization: str | None = None,
    runtime_python: PathLike | None = None,
    timed: bool = False,
) -> Settings:
    """Fills in the defaults, and refuses what cannot be done as asked."""
    check_positive(threads=threads)
    check_not_negative(fold=fold)
    check_device_name(device)
    runtime = runtime or checkpoint.export_target or ("vllm" if runtime_python else _default_runtime(device))
    runtime_named(runtime)
    if checkpoint.export_target not in (None, runtime):
        raise InputError(
            f"{checkpoint.name} is an export for {checkpoint.export_target}, which {runtime} cannot run. "
            f"Pass --runtime {checkpoint.export_target}, or give the checkpoint that it came from."
        )
    check_exportable(checkpoint, runtime)
    if (needed := RUNTIMES[runtime].extra) and not find_spec(needed):
        with needs_extra(runtime, f"The {runtime} runtime"):
            raise ModuleNotFoundError(name=needed)
    fold = fold if fold and fold > 1 else None
    if fold and not RUNTIMES[runtime].folds:
        able = " or ".join(name for name, other in RUNTIMES.items() if other.folds)
        raise InputError(f"The {runtime} runtime cannot fold the padding. Drop --fold, or pass --runtime {able}.")
    if quantization and (quantization, runtime) != ("fp8", "vllm"):
        raise InputError("The only quantization at load time is vLLM's. Write MODEL,runtime=vllm,quantization=fp8.")
    # Not resolved: an environment's python is a link, and only its own path finds that environment.
    python = os.fspath(runtime_python) if runtime_python else None
    python = str(Path(python).expanduser().absolute()) if python and os.sep in python else python
    device = _device(runtime, device, timed)
    return Settings(runtime, device, threads or default_threads(), fold, batch_size, quantization, python)


def _default_runtime(device: str | None) -> str:
    if device == "cpu" or (device is None and gpu_name() is None):
        return "onnx"
    return "vllm" if device != "mps" and find_spec("vllm") else "torch"


def _device(runtime: str, device: str | None, timed: bool) -> str:
    devices = RUNTIMES[runtime].devices
    if device is None:
        gpu = gpu_name() if timed or "cuda" in devices else None
        if gpu and "cuda" not in devices:
            raise InputError(
                f"This machine has a GPU ({gpu}), but the {runtime} runtime would time its CPU. "
                "Pass --device cpu to do that, or --runtime vllm or --runtime torch for the GPU."
            )
        return "cuda" if gpu else "cpu"
    kind = device.partition(":")[0]
    if kind == "cuda" and gpu_name(device) is None:
        raise InputError(f"--device {device} needs a CUDA GPU, and no such card is visible here. Pass --device cpu.")
    if kind not in devices:
        able = " or ".join(name for name, other in RUNTIMES.items() if kind in other.devices)
        raise InputError(f"The {runtime} runtime cannot use {kind}. Pass --device cpu, or --runtime {able}.")
    return device
