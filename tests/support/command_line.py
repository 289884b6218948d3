"""Running the `whisperq` command."""

import io
import logging
import os
import signal
import subprocess
import sys
import warnings
from contextlib import ExitStack, redirect_stderr, redirect_stdout

import pytest

from whisperq.cli import main


def cli(*arguments, env=None, cwd=None):
    """Runs it in this process, which has already paid for torch. Libraries that read `env` on import miss it."""
    words = ["whisperq", *map(str, arguments)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True) for _ in range(2))
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(sys, "argv", words)
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        if cwd:
            patch.chdir(cwd)

        log = logging.getLogger("whisperq")
        patch.setattr(log, "handlers", [])
        patch.setattr(log, "propagate", log.propagate)
        stack.callback(log.setLevel, log.level)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.getsignal(number))

        stack.enter_context(redirect_stdout(out))
        stack.enter_context(redirect_stderr(err))
        # A user would see these on standard error, where pytest would keep them from the test.
        stack.enter_context(warnings.catch_warnings())
        for hidden in (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning):
            warnings.simplefilter("ignore", hidden)
        warnings.showwarning = lambda *warning: err.write(warnings.formatwarning(*warning[:4]))
        try:
            main()
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
    return subprocess.CompletedProcess(words, status, *(stream.buffer.getvalue().decode() for stream in (out, err)))


def cli_process(*arguments, env=None, cwd=None):
    """For a test of what only a new process shows."""
    command = [sys.executable, "-m", "whisperq", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)


def start(*arguments):
    command = [sys.executable, "-m", "whisperq", *map(str, arguments)]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job hands down an ignored one
    try:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, **pipes, text=True, start_new_session=True)
    finally:
        signal.signal(signal.SIGINT, before)
