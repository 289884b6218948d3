"""Quantize Whisper, run it on real low-precision kernels, and find out whether it pays off."""

import os
from importlib import import_module

from whisperq.system.version import VERSION

# ONNX Runtime reads this as it loads. Otherwise it writes a device id, and queues events for Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = VERSION
_HOMES = {
    "audio.waveform": "Floats",
    "audio.speech": "Sensitivity",
    "checkpoint.record": "CheckRecord PruningRecord Settings",
    "commands.compare": "compare",
    "commands.evaluate": "evaluate",
    "commands.explain": "explain",
    "commands.export": "export Export",
    "commands.inspect": "inspect Inspected Inspection",
    "commands.profile": "profile",
    "commands.publish": "publish Published",
    "commands.quantize": "quantize",
    "commands.report": "report Rendered",
    "commands.serve": "serve",
    "commands.transcribe": "load transcribe",
    "decoding.engine": "Execution",
    "decoding.model": "Model",
    "decoding.recording": "Audio",
    "decoding.stream": "Stream",
    "decoding.transcript": "Drafting Segment Transcript Word",
    "errors": "InputError WhisperqError",
    "reporting.invocation": "Invocation",
    "evaluation.results": "Data Trial",
    "reporting.report": "Best Choice Report",
    "options": "PathLike",
    "diagnose.profile": "Comparison ModelProfile Profile",
    "quantization.build": "Quantized Search",
    "diagnose.estimates": "Diagnosis Estimate Explanation",
    "diagnose.floor": "Stage",
    "diagnose.hardware": "Hardware",
    "scoring.metric": "ErrorRate",
    "scoring.rows": "Against Failures JudgedSlice Line Recall Row Scoring Slice Speculation Spread WorseClip",
}
_HOME_OF = {name: f"whisperq.{home}" for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    """Names load on first use, so that an export needs only its five packages. Editors read `__init__.pyi`."""
    if name not in _HOME_OF:
        raise AttributeError(f"module 'whisperq' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
