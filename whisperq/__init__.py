"""Quantize Whisper, run it on real low-precision kernels, and find out whether it pays off."""

import os

from whisperq.errors import InputError, WhisperqError  # noqa: F401
from whisperq.system.version import VERSION

# ONNX Runtime reads this as it loads. Otherwise it writes a device id, and queues events for Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = VERSION
__all__ = "compare evaluate explain export inspect load profile publish quantize report serve transcribe".split()
__all__ += "ErrorRate Explanation Export InputError Inspection Model Profile Published Quantized Rendered".split()
__all__ += "Report Search Segment Transcript WhisperqError".split()


def __getattr__(name: str) -> object:
    """Names load on first use, so that an export needs only its five packages. Editors read `__init__.pyi`."""
    match name:
        case "compare":
            from whisperq.commands import compare as home
        case "evaluate":
            from whisperq.commands import evaluate as home
        case "explain" | "Explanation":
            from whisperq.commands import explain as home
        case "export" | "Export":
            from whisperq.commands import export as home
        case "inspect" | "Inspection":
            from whisperq.commands import inspect as home
        case "profile" | "Profile":
            from whisperq.commands import profile as home
        case "publish" | "Published":
            from whisperq.commands import publish as home
        case "quantize" | "Quantized":
            from whisperq.commands import quantize as home
        case "report" | "Rendered":
            from whisperq.commands import report as home
        case "serve":
            from whisperq.commands import serve as home
        case "load" | "transcribe" | "Model" | "Transcript":
            from whisperq.commands import transcribe as home
        case "Segment":
            from whisperq.decoding import transcript as home
        case "Report":
            from whisperq.evaluation import report as home
        case "Search":
            from whisperq.quantization import build as home
        case "ErrorRate":
            from whisperq.scoring import metric as home
        case _:
            raise AttributeError(f"module 'whisperq' has no attribute {name!r}")
    return getattr(home, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
