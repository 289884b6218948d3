"""The parent's end of a worker process."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Self

from whisperq.audio.waveform import Floats
from whisperq.errors import InputError, WhisperqError
from whisperq.runtimes.process import messages

_EXIT_SECONDS = 20
_QUOTED = 500  # characters of another library's message


class WorkerProcess:
    def __init__(self, name: str, command: Sequence[str], environment: dict[str, str] | None = None) -> None:
        self.name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        pipe, variables = subprocess.PIPE, os.environ | (environment or {})
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, env=variables)
        self._busy = False

    @classmethod
    def of_module(cls, name: str, module: ModuleType) -> Self:
        """Runs a module with this process's interpreter and import path."""
        # Not through PYTHONPATH, which a worker of the worker, in another environment, would inherit.
        start = f"import runpy, sys; sys.path[:] = {sys.path!r}; runpy.run_path(sys.argv[1], run_name='__main__')"
        return cls(name, [sys.executable, "-P", "-c", start, str(module.__file__)])

    def send(self, message: messages.Message, audios: Sequence[Floats] = ()) -> None:
        assert self._process.stdin
        self._busy = True
        with suppress(BrokenPipeError):  # `receive` says why
            messages.write(self._process.stdin, message, audios)

    def receive(self) -> messages.Message:
        assert self._process.stdout
        received = messages.read(self._process.stdout)
        self._busy = False
        if received is None:
            raise WhisperqError(f"The process that runs {self.name} died. {self._cause()}{self._kept_log()}")
        reply = received[0]
        if "error" not in reply:
            return reply
        if status := reply["exit_status"]:  # one of ours, whose message is the whole story
            raise (InputError if status == InputError.exit_status else WhisperqError)(reply["error"])
        problem = " ".join(reply["error"].split())[:_QUOTED].rstrip(".")
        raise WhisperqError(f"{self.name} failed with {problem}.{self._kept_log()}")

    def ask(self, message: messages.Message, audios: Sequence[Floats] = ()) -> messages.Message:
        self.send(message, audios)
        return self.receive()

    def close(self) -> None:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self._busy else _EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()
        self._log.close()

    def _cause(self) -> str:
        status = self._process.wait()
        if status == -9:
            return "It was killed, most likely for lack of memory. Try fewer variants, or a smaller --batch-size."
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return f"Its exit status was {status}" + (f", after: {last[0][:_QUOTED].rstrip('.')}." if last else ".")

    def _kept_log(self) -> str:
        """Copies the log to a file that outlives the run, and returns the sentence that names it, if any."""
        with suppress(OSError):  # a full disk must not hide the error itself
            if self._log.seek(0, os.SEEK_END):
                with tempfile.NamedTemporaryFile(prefix="whisperq-", suffix=".log", delete=False) as kept:
                    self._log.seek(0)
                    shutil.copyfileobj(self._log, kept)
                return f" Its log is in {kept.name}"
        return ""
