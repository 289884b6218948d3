"""What a caller gives as audio, read in pieces."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeGuard, cast

import numpy as np

from whisperq.audio.cautions import warn
from whisperq.audio.level import in_usual_range
from whisperq.audio.source import Contents, Source, source_of
from whisperq.audio.waveform import SAMPLE_RATE, Floats, as_waveform
from whisperq.errors import InputError
from whisperq.options import EACH, AudioOptions, DecodingOptions, PathLike

_File = PathLike | Contents | bytes | bytearray | memoryview | IO[bytes]
Audio = _File | Floats


def _is_file(audio: Audio) -> TypeGuard[_File]:
    return isinstance(audio, str | os.PathLike | Contents | bytes | bytearray | memoryview) or hasattr(audio, "read")


def recordings_in(audio: Audio | Sequence[Audio]) -> list[Audio]:
    """One may be given without a list."""
    several = isinstance(audio, Sequence) and not _is_file(cast(Audio, audio))
    return list(cast(Sequence[Audio], audio if several else [audio]))


def seconds_of(audio: Audio) -> float:
    """Roughly, and without decoding. 0 for a file object, which may be readable only once."""
    if not isinstance(audio, str | os.PathLike | bytes):
        return len(audio) / SAMPLE_RATE if isinstance(audio, np.ndarray) else 0
    from whisperq.audio.decode import stated_seconds

    return stated_seconds(audio if isinstance(audio, bytes) else Path(audio))


def sides_of(audio: Audio, options: DecodingOptions, timed: bool) -> list[tuple[Audio, DecodingOptions]]:
    """One for each channel if each is to be heard alone, and then with the times that put their segments in order."""
    if options.channel != EACH:
        return [(audio, options)]
    count = 1
    if _is_file(audio):
        from whisperq.audio.decode import channels_of

        source = source_of(Path(audio) if isinstance(audio, str | os.PathLike) else audio)
        audio, count = audio if isinstance(source, Path) else cast(Contents, source), channels_of(source, options.track)
    return [
        (audio, replace(options, channel=number, timestamps=options.timestamps or timed)) for number in range(count)
    ]


class Recording:
    def __init__(self, audio: Audio, choice: AudioOptions, levelled: bool = False) -> None:
        """`levelled` is for an array that was scaled with its whole file, and may be a quiet part of it."""
        if choice.channel == EACH:
            raise InputError("Segments of several channels cannot be streamed. Name one channel.")
        self._audio, self._choice, self._levelled = audio, choice, levelled
        name = audio if isinstance(audio, str | os.PathLike) else getattr(audio, "name", None)
        self.file = os.fspath(name) if isinstance(name, str | os.PathLike) else None
        self._lead = 0.0  # seconds before a file's audio starts, which the model is spared
        self._samples = 0
        self.incomplete = False  # the file is cut short or damaged
        self.abandoned = False  # no more of it is read

    @property
    def seconds(self) -> float:
        """As far as it has been read."""
        return self._lead + self._samples / SAMPLE_RATE

    def time(self, samples: int) -> float:
        """On the file's clock, in hundredths of a second, and never rounded to beyond its end."""
        return min(round(self._lead + samples / SAMPLE_RATE, 2), math.floor(round(100 * self.seconds, 6)) / 100)

    def __iter__(self) -> Iterator[Floats]:
        for piece in self._pieces():
            if self.abandoned:
                return
            self._samples += len(piece)
            yield piece

    def _pieces(self) -> Iterator[Floats]:
        if _is_file(audio := self._audio):
            return self._decoded(source_of(Path(audio) if isinstance(audio, str | os.PathLike) else audio))
        for flag, number in (("channel", self._choice.channel), ("track", self._choice.track)):
            if number:
                raise InputError(f"An audio array has no {flag} {number}. Give a file, or drop --{flag}.")
        return iter([as_waveform(audio) if self._levelled else in_usual_range(as_waveform(audio))])

    def _decoded(self, source: Source) -> Iterator[Floats]:
        from whisperq.audio.decode import Reading  # a process that is only given arrays needs no PyAV

        reading = Reading(source, channel=self._choice.channel, track=self._choice.track)
        for piece in reading:
            self._lead = reading.start
            yield piece
        self.incomplete = reading.loss is not None
        warn(reading.cautions, source, source if isinstance(source, Path) else None)
