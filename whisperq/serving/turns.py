"""Turns at reading audio. A small upload can hold hours of it, and would take the cores that the model needs."""

import threading
import time
from dataclasses import dataclass

_TURN_S = 0.02


@dataclass(eq=False)
class Reader:
    used_s: float = 0
    since: float | None = None  # while it has a turn
    cancelled: bool = False


class Turns:
    """Whoever has read for the shortest time goes next, so a clip never waits for long recordings."""

    def __init__(self, at_once: int) -> None:
        self._free = at_once
        self._lock = threading.Lock()
        self._waiting: dict[Reader, threading.Event] = {}

    def take(self, reader: Reader) -> None:
        """Called between any two steps of a reading. It returns when the reader may go on, or is cancelled."""
        if reader.since is not None and time.perf_counter() - reader.since < _TURN_S:
            return
        with self._lock:
            self._end_turn(reader)
            if not reader.cancelled:
                self._waiting[reader] = threading.Event()
            called = self._waiting.get(reader)
            self._call_next()
        if called:
            called.wait()

    def leave(self, reader: Reader) -> None:
        with self._lock:
            self._end_turn(reader)
            self._call_next()

    def cancel(self, reader: Reader) -> None:
        """From any thread."""
        with self._lock:
            reader.cancelled = True
            if called := self._waiting.pop(reader, None):
                called.set()

    def _end_turn(self, reader: Reader) -> None:
        if reader.since is not None:
            reader.used_s += time.perf_counter() - reader.since
            reader.since, self._free = None, self._free + 1

    def _call_next(self) -> None:
        while self._free and self._waiting:
            reader = min(self._waiting, key=lambda each: each.used_s)
            reader.since, self._free = time.perf_counter(), self._free - 1
            self._waiting.pop(reader).set()
