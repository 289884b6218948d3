"""The table of runtimes."""

from collections import ChainMap
from collections.abc import Callable, Mapping

from whisperq.errors import InputError, did_you_mean
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.bundles import Exporter
from whisperq.runtimes.ctranslate2 import CTranslate2Runtime, FasterWhisperRuntime
from whisperq.runtimes.executorch import ExecuTorchRuntime
from whisperq.runtimes.external import ExternalRuntime
from whisperq.runtimes.ggml import GgmlRuntime, WhisperCppRuntime
from whisperq.runtimes.onnx import OnnxRuntime
from whisperq.runtimes.server import ServerRuntime
from whisperq.runtimes.torch import TorchRuntime
from whisperq.runtimes.transformers import TransformersRuntime
from whisperq.runtimes.variant import Variant
from whisperq.runtimes.vllm import VllmRuntime

_LOCAL: tuple[Runtime, ...] = (
    OnnxRuntime(),
    TorchRuntime(),
    VllmRuntime(),
    TransformersRuntime(),
    CTranslate2Runtime(),
    GgmlRuntime(),
    ExecuTorchRuntime(),
)
RUNTIMES = {runtime.name: runtime for runtime in _LOCAL}
EXPORTERS = {name: runtime for name, runtime in RUNTIMES.items() if isinstance(runtime, Exporter)}
# --runtime offers none of these: the kind of model chooses them.
SERVER = ServerRuntime()
_EXTERNAL: tuple[ExternalRuntime, ...] = (WhisperCppRuntime(), FasterWhisperRuntime())
EXTERNAL_RUNTIMES = {runtime.name: runtime for runtime in _EXTERNAL}
_UNOFFERED: dict[str, Runtime] = {SERVER.name: SERVER, **EXTERNAL_RUNTIMES}
ALL_RUNTIMES: Mapping[str, Runtime] = ChainMap(_UNOFFERED, RUNTIMES)


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        hint = did_you_mean(name, RUNTIMES)
        raise InputError(f"There is no runtime '{name}'.{hint} Choose from: {', '.join(RUNTIMES)}.")
    return RUNTIMES[name]


def runtime_of(variant: Variant) -> Runtime:
    return SERVER if variant.served else ALL_RUNTIMES[variant.runtime]


def those_that(can: Callable[[Runtime], object]) -> str:
    """For a refusal's way out."""
    return " or ".join(name for name, runtime in RUNTIMES.items() if can(runtime))
