"""The workers, one for each scheme. A failure or a hang costs one scheme one case."""

import signal
import time
from collections.abc import Iterable
from typing import NoReturn

from benchmarks.gpu_check import worker
from whisperq.audio.waveform import Floats
from whisperq.errors import WhisperqError
from whisperq.runtimes.process.messages import Message
from whisperq.runtimes.process.parent import WorkerProcess

_CASE_SECONDS = 240


def _time_out(*_: object) -> NoReturn:
    raise WhisperqError("It ran out of time.")


class WorkerPool:
    def __init__(self, settings: Message, audio: Floats, deadline: float) -> None:
        self._settings, self._audio, self._deadline = settings, audio, deadline
        self._workers: dict[str, WorkerProcess] = {}
        self._unloadable: dict[str, Message] = {}
        self.executions: dict[str, Message] = {}

    def start(self, schemes: Iterable[str]) -> None:
        """Those that are not running. One that cannot load is not tried again."""
        missing = [scheme for scheme in schemes if scheme not in self._workers | self._unloadable]
        for scheme in missing:
            self._workers[scheme] = WorkerProcess.of_module(scheme, worker)
        for scheme, reply in self._ask({name: self._settings | {"scheme": name} for name in missing}, []).items():
            (self._unloadable if "failure" in reply else self.executions)[scheme] = reply

    def ask(self, schemes: Iterable[str], job: str, detail: object = None) -> dict[str, Message]:
        """All work at once. A reply that went wrong has `failure`."""
        replies = {scheme: self._unloadable.get(scheme, {}) for scheme in schemes}
        able = [scheme for scheme, known in replies.items() if not known]
        replies |= self._ask({scheme: {"job": job, "detail": detail} for scheme in able}, [self._audio])
        failed = [scheme for scheme in able if "failure" in replies[scheme] and scheme in self._workers]
        for scheme, reply in self._ask({scheme: {"job": "probe"} for scheme in failed}, []).items():
            if "failure" in reply:
                self._stop(scheme)
        return replies

    def close(self) -> None:
        for scheme in list(self._workers):
            self._stop(scheme)

    def _ask(self, requests: dict[str, Message], audios: list[Floats]) -> dict[str, Message]:
        end, replies = min(self._deadline, time.monotonic() + _CASE_SECONDS), {}
        for scheme, request in requests.items():
            self._workers[scheme].send(request, audios)
        before = signal.signal(signal.SIGALRM, _time_out)
        for scheme in requests:
            try:
                signal.setitimer(signal.ITIMER_REAL, max(0.2, end - time.monotonic()))
                replies[scheme] = self._workers[scheme].receive()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except WhisperqError as error:
                hung = signal.setitimer(signal.ITIMER_REAL, 0)[0] == 0
                replies[scheme] = {"passed": False, "failure": str(error)[:4000]}
                if hung:
                    self._stop(scheme)
        signal.signal(signal.SIGALRM, before)
        return replies

    def _stop(self, scheme: str) -> None:
        self._workers.pop(scheme).close()
