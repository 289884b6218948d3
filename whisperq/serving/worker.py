"""One request's work, on a thread of its own, so that reading its audio holds up no other request."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from whisperq.audio.decode import Reading, TooLong
from whisperq.audio.source import Contents
from whisperq.audio.waveform import WINDOW_SAMPLES, Floats
from whisperq.decoding import Decoded, Engine, Model, Options, Stopwatch, Transcript, Window
from whisperq.decoding.transcription import Transcription
from whisperq.errors import InputError, Shortage
from whisperq.serving.batcher import Batcher
from whisperq.serving.refusal import Refusal, client_left
from whisperq.serving.request import AudioRequest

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


class _Line(Engine):
    """The batcher, for a request that gives up its turn at reading while it waits."""

    def __init__(self, batcher: Batcher, leave: Callable[[], None]) -> None:
        self.execution, self._batcher, self._leave = batcher.execution, batcher, leave

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        self._leave()
        return self._batcher.decode(windows, options, watch)


class RequestWorker:
    def __init__(self, asked: AudioRequest, model: Model, batcher: Batcher, turns: Turns, most_seconds: float) -> None:
        self._asked, self._model, self._batcher, self._most_seconds = asked, copy(model), batcher, most_seconds
        self._turns, self._reader = turns, Reader()
        self._model.engine = _Line(batcher, partial(turns.leave, self._reader))
        self._source = Contents(asked.file, "The upload")
        self._source.pace = partial(_pace, turns, self._reader)
        self._transcription: Transcription | None = None

    @property
    def cancelled(self) -> bool:
        return self._reader.cancelled

    def cancel(self) -> None:
        """From any thread."""
        self._turns.cancel(self._reader)
        if self._transcription:
            self._transcription.cancel()
            self._batcher.drop_abandoned()

    def texts(self) -> Iterator[str]:
        """Does the work. For a stream it yields "" once the upload is found good, and then each segment."""
        asked, told = self._asked, 0
        with asked.file, self._batcher.caller(), ExitStack() as stack:
            stack.callback(self._turns.leave, self._reader)
            try:
                transcription = self._transcription = self._start()
            except Shortage:
                raise
            except TooLong as error:
                raise Refusal(413, "audio_too_long", str(error), "file") from None
            except InputError as error:
                raise Refusal(400, "invalid_audio", str(error), "file") from None
            if asked.stream:
                yield ""
            while not (transcription.finished or self.cancelled):
                self._model.advance([transcription], self._batcher.share)
                for segment in transcription.segments(told) if asked.stream else ():
                    yield segment.text if told else segment.text.lstrip()
                    told += 1

    def transcript(self) -> Transcript:
        """Once `texts` has ended."""
        assert self._transcription
        if self.cancelled:
            raise client_left()
        if self._transcription.error:
            raise self._transcription.error
        if (result := self._transcription.transcript()).stop_reason == "timeout":
            limit = f"{self._asked.decoding.timeout:g} s"
            raise Refusal(504, "timeout", f"The request took over the server's limit of {limit}. Send a shorter one.")
        return result

    def _start(self) -> Transcription:
        """All of the audio is read first, so that a fault at its end costs no decoding. Only a clip's is kept."""
        asked, source = self._asked, self._source
        channel, track = cast(int | None, asked.decoding.channel), asked.decoding.track
        source.pace()
        reading = Reading(source, channel=channel, track=track, most_seconds=self._most_seconds)
        pieces, samples = list[Floats](), 0
        for piece in reading:
            samples += len(piece)
            pieces = [*pieces, piece] if samples <= WINDOW_SAMPLES else []
        if reading.loss:
            raise InputError(reading.loss.about(source))
        audio = np.concatenate(pieces) if pieces and not (reading.start or channel or track) else source
        return self._model.start(audio, asked.decoding, scores=asked.scores)


def _pace(turns: Turns, reader: Reader) -> None:
    turns.take(reader)
    if reader.cancelled:
        raise client_left()
