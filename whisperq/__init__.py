"""Quantize Whisper, run it on real low-precision kernels, and find out whether it pays off."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from whisperq.errors import InputError, WhisperqError

if TYPE_CHECKING:
    from whisperq.compare import compare
    from whisperq.data.inspecting import Inspection, inspect
    from whisperq.decoding.model import Model
    from whisperq.decoding.transcript import Segment, Transcript
    from whisperq.evaluate import evaluate
    from whisperq.evaluation.explanation import Explanation, explain
    from whisperq.evaluation.metric import ErrorRate
    from whisperq.evaluation.profiling import Profile, profile
    from whisperq.evaluation.report import Report
    from whisperq.hub import Published, publish
    from whisperq.quantization.making import Quantized, Search
    from whisperq.quantize import quantize
    from whisperq.reporting.job import Rendered, report
    from whisperq.runtimes import load, transcribe
    from whisperq.runtimes.exporting import Export, export

__version__ = "0.1.0"
__all__ = [
    "ErrorRate",
    "Explanation",
    "Export",
    "InputError",
    "Inspection",
    "Model",
    "Profile",
    "Published",
    "Quantized",
    "Rendered",
    "Report",
    "Search",
    "Segment",
    "Transcript",
    "WhisperqError",
    "compare",
    "evaluate",
    "explain",
    "export",
    "inspect",
    "load",
    "profile",
    "publish",
    "quantize",
    "report",
    "transcribe",
]

# Names load on first use, so that `whisperq --help` and an exported bundle never wait for torch.
_HOMES = {
    "compare": "compare",
    "evaluate": "evaluate",
    "Inspection": "data.inspecting",
    "inspect": "data.inspecting",
    "Model": "decoding.model",
    "Segment": "decoding.transcript",
    "Transcript": "decoding.transcript",
    "Explanation": "evaluation.explanation",
    "explain": "evaluation.explanation",
    "Profile": "evaluation.profiling",
    "profile": "evaluation.profiling",
    "ErrorRate": "evaluation.metric",
    "Report": "evaluation.report",
    "Published": "hub",
    "publish": "hub",
    "Rendered": "reporting.job",
    "report": "reporting.job",
    "Quantized": "quantization.making",
    "Search": "quantization.making",
    "quantize": "quantize",
    "Export": "runtimes.exporting",
    "export": "runtimes.exporting",
    "load": "runtimes",
    "transcribe": "runtimes",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'whisperq' has no attribute {name!r}")
        return getattr(import_module(f"whisperq.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `whisperq.compare` would otherwise hide the function of that name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
