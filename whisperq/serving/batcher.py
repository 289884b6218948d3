"""One engine for many threads. Their windows wait in one line, and those that are alike share a batch.

A request has one call in the line at a time, so a long recording goes to the back after each window.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.decoding import Decoded, Engine, Model, Options, Stopwatch, Window
from whisperq.decoding.batching import likeness
from whisperq.decoding.rules import is_cancelled
from whisperq.errors import WhisperqError, first_line, is_shortage
from whisperq.serving.metrics import Metrics

_GATHER_S = 0.02  # the longest that an idle engine waits for requests whose audio is being read
_POLL_S = 0.1


@dataclass(eq=False)
class _Call:
    windows: Sequence[Window]
    options: Options
    since: float = field(default_factory=time.perf_counter)
    result: Future[list[Decoded]] = field(default_factory=Future)

    @property
    def likeness(self) -> Hashable:
        return likeness(self.windows[0], self.options)

    @property
    def abandoned(self) -> bool:
        return is_cancelled(self.options)


class Batcher(Engine):
    def __init__(self, model: Model, size: int, metrics: Metrics) -> None:
        self.execution = model.execution
        self._model, self._size, self._metrics = model, size, metrics
        self._changed = threading.Condition()
        self._line: list[_Call] = []
        self._callers = 0
        self._closed = False

    @contextmanager
    def caller(self) -> Iterator[None]:
        """Around a request's work, so that a batch knows whom to wait for."""
        with self._changed:
            self._callers += 1
        try:
            yield
        finally:
            with self._changed:
                self._callers -= 1
                self._changed.notify()

    @property
    def share(self) -> int:
        """The windows that one request may ask for at once."""
        return max(1, self._size // self._callers)

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        """Waits for its turn. It raises CancelledError if the call is dropped."""
        with self._changed:
            self._line.append(call := _Call(windows, options))
            self.drop_abandoned()
        return call.result.result()

    def drop_abandoned(self) -> None:
        with self._changed:
            for call in [call for call in self._line if call.abandoned or self._closed]:
                self._line.remove(call)
                call.result.cancel()
            self._changed.notify()

    def check(self, patient: bool = False) -> None:
        """Decodes a second of silence, which also does the work that a first request would wait for."""
        window = Window(np.zeros(SAMPLE_RATE, np.float32), self._model.checkpoint.vocabulary.language(None))
        try:
            self._model.engine.decode([window], Options(max_tokens=2), Stopwatch())
        except Exception as error:
            if patient and isinstance(error, MemoryError | OSError) and is_shortage(error):  # it passes with the load
                return
            raise WhisperqError(f"The model cannot decode, so the server stops. {first_line(error)}.") from error

    def run(self, wanted: Callable[[], bool]) -> None:
        """On the thread that loaded the model, since a device and a pool of threads belong to it."""
        try:
            while wanted():
                if batch := self._next_batch():
                    self._serve(batch)
        finally:
            self._closed = True
            self.drop_abandoned()

    def _next_batch(self) -> list[_Call]:
        """The oldest call, with the next ones that are like it."""
        with self._changed:
            if self._changed.wait_for(lambda: self._line, _POLL_S):
                self._changed.wait_for(lambda: len(self._line) >= min(self._callers, self._size), _GATHER_S)
            batch, room = list[_Call](), self._size
            for call in self._line:
                if call.likeness == self._line[0].likeness and len(call.windows) <= room:
                    batch.append(call)
                    room -= len(call.windows)
                    self._metrics.waits.observe(time.perf_counter() - call.since)
            self._line = [call for call in self._line if call not in batch]
            return batch

    def _serve(self, batch: list[_Call]) -> None:
        try:
            if not self._answer(batch):
                self.check(patient=True)  # a dead worker or a lost device would fail every request from here on
                for call in batch:  # alone, each shows whose fault that was, and needs less memory
                    if not call.result.done():
                        self._answer([call])
        finally:
            for call in batch:
                call.result.cancel()  # which leaves a result as it is

    def _answer(self, batch: list[_Call]) -> bool:
        """Whether the engine succeeded. A failure is handed only to a call that was alone."""
        try:
            results = iter(self._decode(batch))
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
            return False
        for call in batch:
            call.result.set_result(list(islice(results, len(call.windows))))
        return True

    def _decode(self, batch: list[_Call]) -> list[Decoded]:
        windows = [window for call in batch for window in call.windows]
        deadline = max(call.options.deadline for call in batch)
        options = replace(batch[0].options, deadline=deadline, cancelled=lambda: all(call.abandoned for call in batch))
        self._metrics.batches.observe(len(windows))
        started = time.perf_counter()
        try:
            return self._model.engine.decode(windows, options, Stopwatch())
        finally:
            self._metrics.busy.inc(time.perf_counter() - started)
