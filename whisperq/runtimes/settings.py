"""The table of runtimes, and which one runs a model where."""

import re
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from whisperq.checkpoint import Checkpoint
from whisperq.errors import InputError, check_not_negative, check_positive, did_you_mean
from whisperq.machine import default_threads, gpu_name


@dataclass(frozen=True)
class Runtime:
    """What `whisperq.runtimes.<name>` can do. Each such module has these functions of (checkpoint, settings):

    `prepare` does the slow work that can be shared between processes, and says whether the kernels are real.
    `open_engine` loads the model. A runtime that exports also has `export(checkpoint, folder)`.
    """

    devices: tuple[str, ...]
    packages: tuple[str, ...]  # whose versions a report names
    folds: bool = False
    exports: bool = False


RUNTIMES = {
    "onnx": Runtime(("cpu",), ("onnxruntime",), folds=True, exports=True),
    "transformers": Runtime(("cpu", "cuda"), ("transformers", "torch", "compressed-tensors")),
}


@dataclass(frozen=True)
class Settings:
    runtime: str
    device: str
    threads: int
    fold: int | None = None

    @property
    def module(self) -> ModuleType:
        return import_module(f"whisperq.runtimes.{self.runtime}")


def choose_settings(
    checkpoint: Checkpoint,
    runtime: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    fold: int | None = None,
    *,
    timed: bool = False,
) -> Settings:
    """Fills in the defaults, and refuses what cannot be done as asked."""
    check_positive(threads=threads)
    check_not_negative(fold=fold)
    runtime = runtime or checkpoint.export_target or "onnx"
    if runtime not in RUNTIMES:
        raise InputError(
            f"There is no runtime '{runtime}'.{did_you_mean(runtime, RUNTIMES)} Choose from: {', '.join(RUNTIMES)}."
        )
    if checkpoint.export_target not in (None, runtime):
        raise InputError(
            f"{checkpoint.name} is an export for {checkpoint.export_target}, which {runtime} cannot run. "
            f"Pass --runtime {checkpoint.export_target}, or give the checkpoint that it came from."
        )
    fold = fold if fold and fold > 1 else None
    if fold and not RUNTIMES[runtime].folds:
        able = " or ".join(name for name, other in RUNTIMES.items() if other.folds)
        raise InputError(f"The {runtime} runtime cannot fold the padding. Drop --fold, or pass --runtime {able}.")
    return Settings(runtime, _device(runtime, device, timed), threads or default_threads(), fold)


def _device(runtime: str, device: str | None, timed: bool) -> str:
    devices = RUNTIMES[runtime].devices
    if device is None:
        gpu = gpu_name() if timed or "cuda" in devices else None
        if gpu and "cuda" not in devices:
            raise InputError(
                f"This machine has a GPU ({gpu}), but the {runtime} runtime would time its CPU, and no runtime has "
                "low-precision GPU kernels yet. Pass --device cpu to time the CPU, or --runtime transformers "
                "--device cuda for accuracy alone."
            )
        return "cuda" if gpu else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f"There is no device '{device}'. Use cpu, cuda or cuda:N.")
    if device != "cpu" and gpu_name() is None:
        raise InputError(f"--device {device} needs a CUDA GPU, and none is visible here. Pass --device cpu.")
    if device.partition(":")[0] not in devices:
        able = " or ".join(name for name, other in RUNTIMES.items() if "cuda" in other.devices)
        raise InputError(f"The {runtime} runtime runs only on a CPU. Pass --device cpu, or --runtime {able}.")
    return device
