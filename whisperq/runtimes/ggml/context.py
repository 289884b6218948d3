"""Loading a file into whisper.cpp, which reports a failure only in its log."""

import atexit
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _pywhispercpp as cpp

_ERROR_LEVEL = 4

_errors: deque[str] = deque(maxlen=8)
cpp.whisper_log_set(lambda level, text: _errors.append(text) if level == _ERROR_LEVEL else None)
atexit.register(cpp.whisper_log_set, None)  # a callback that outlives the interpreter aborts the process


def open_context(path: Path, owner: object, refusal: Callable[[Path, str], Exception]) -> Any:
    """On the CPU. It is freed with its `owner`."""
    settings = cpp.whisper_context_default_params()
    settings.use_gpu = False
    _errors.clear()
    context = cpp.whisper_init_from_file_with_params(str(path), settings)
    if _errors:  # the context is then null, and using it would crash
        raise refusal(path, _errors[0].partition(": ")[2].strip())
    weakref.finalize(owner, cpp.whisper_free, context)
    return context
