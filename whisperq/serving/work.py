"""One request's work, on a thread of its own, so that reading its audio holds up no other request."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import cast

import numpy as np

from whisperq.audio.decode import Reading, TooLong
from whisperq.audio.source import Contents
from whisperq.audio.waveform import WINDOW_SAMPLES, Floats
from whisperq.decoding import Decoded, Engine, Model, Options, Stopwatch, Transcript, Window
from whisperq.decoding.job import Job
from whisperq.errors import InputError, Shortage
from whisperq.serving.batcher import Batcher
from whisperq.serving.order import Order
from whisperq.serving.refusal import Refusal, client_left
from whisperq.serving.turns import Reader, Turns


class _Line(Engine):
    """The batcher, for a request that gives up its turn at reading while it waits."""

    def __init__(self, batcher: Batcher, leave: Callable[[], None]) -> None:
        self.execution, self._batcher, self._leave = batcher.execution, batcher, leave

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        self._leave()
        return self._batcher.decode(windows, options, watch)


class Work:
    def __init__(self, order: Order, model: Model, batcher: Batcher, turns: Turns, most_seconds: float) -> None:
        self._order, self._model, self._batcher, self._most_seconds = order, copy(model), batcher, most_seconds
        self._turns, self._reader = turns, Reader()
        self._model.engine = _Line(batcher, partial(turns.leave, self._reader))
        self._source = Contents(order.file, "The upload")
        self._source.pace = partial(_pace, turns, self._reader)
        self._job: Job | None = None

    @property
    def cancelled(self) -> bool:
        return self._reader.cancelled

    def cancel(self) -> None:
        """From any thread."""
        self._turns.cancel(self._reader)
        if self._job:
            self._job.cancel()
            self._batcher.drop_abandoned()

    def texts(self) -> Iterator[str]:
        """Does the work. For a stream it yields "" once the upload is found good, and then each segment."""
        order, told = self._order, 0
        with order.file, self._batcher.caller(), ExitStack() as stack:
            stack.callback(self._turns.leave, self._reader)
            try:
                job = self._job = self._start()
            except Shortage:
                raise
            except TooLong as error:
                raise Refusal(413, "audio_too_long", str(error), "file") from None
            except InputError as error:
                raise Refusal(400, "invalid_audio", str(error), "file") from None
            if order.stream:
                yield ""
            while not (job.finished or self.cancelled):
                self._model.advance([job], self._batcher.share)
                for segment in job.segments(told) if order.stream else ():
                    yield segment.text if told else segment.text.lstrip()
                    told += 1

    def transcript(self) -> Transcript:
        """Once `texts` has ended."""
        assert self._job
        if self.cancelled:
            raise client_left()
        if self._job.error:
            raise self._job.error
        if (result := self._job.transcript()).stop_reason == "timeout":
            limit = f"{self._order.decoding.timeout:g} s"
            raise Refusal(504, "timeout", f"The request took over the server's limit of {limit}. Send a shorter one.")
        return result

    def _start(self) -> Job:
        """All of the audio is read first, so that a fault at its end costs no decoding. Only a clip's is kept."""
        order, source = self._order, self._source
        channel, track = cast(int | None, order.decoding.channel), order.decoding.track
        source.pace()
        reading = Reading(source, channel=channel, track=track, most_seconds=self._most_seconds)
        pieces, samples = list[Floats](), 0
        for piece in reading:
            samples += len(piece)
            pieces = [*pieces, piece] if samples <= WINDOW_SAMPLES else []
        if reading.loss:
            raise InputError(reading.loss.about(source))
        audio = np.concatenate(pieces) if pieces and not (reading.start or channel or track) else source
        return self._model.start(audio, order.decoding, scores=order.scores)


def _pace(turns: Turns, reader: Reader) -> None:
    turns.take(reader)
    if reader.cancelled:
        raise client_left()
