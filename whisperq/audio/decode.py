"""Any audio file as 16 kHz mono float32. PyAV carries its own FFmpeg, so the system needs none."""

import os
from collections.abc import Hashable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from whisperq.audio.cautions import Caution, Kind, version_of, warn
from whisperq.audio.channels import mixed_down
from whisperq.audio.containers import SUFFIXES, is_media, opened
from whisperq.audio.level import gain_for, is_usual, scaled, scaling_caution
from whisperq.audio.source import Given, Source, source_of
from whisperq.audio.track import TooLong, Track, check_length
from whisperq.audio.truncation import lacks_bytes
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.errors import InputError, Shortage, first_line, is_shortage
from whisperq.options import PathLike
from whisperq.system.interrupts import interruptible, interruptibly

__all__ = [
    "SUFFIXES",
    "Reading",
    "Span",
    "TooLong",
    "channels_of",
    "is_media",
    "load_audio",
    "stated_seconds",
    "stream_audio",
]

_SLACK_SECONDS = 1  # by which a part may overrun its file, since manifests round
_GLANCE = 32 * SAMPLE_RATE  # samples of all channels, whose level usually shows that no other need be looked at


class Span(NamedTuple):
    """A part of a file, in seconds on its container's timeline."""

    start: float
    length: float | None  # None: to the end


class Reading:
    """One pass over a file in short consecutive pieces, so that memory does not grow with it. It logs nothing.

    With no `span` it begins at the track's first sample, which in a video may come late. A file object or bytes
    are read from their start, and by their content alone. One that states or holds more than `most_seconds` raises
    `TooLong`.
    """

    def __init__(
        self,
        audio: Given,
        span: Span | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        most_seconds: float | None = None,
    ) -> None:
        self._source, self._span, self._channel, self._number = source_of(audio), span, channel, track
        self._track = Track(self._source, track, channel, most_seconds)
        self._most_seconds = most_seconds
        self._cautions: list[Caution] = []

    @property
    def start(self) -> float:
        """In seconds. Known once a piece has been read."""
        return self._span.start if self._span else self._track.lead

    @property
    def cautions(self) -> list[Caution]:
        """Complete once the last piece has been read."""
        return [*self._track.found(), *self._cautions]

    @property
    def loss(self) -> Caution | None:
        """Why some of the audio is missing, if it is. Known once the last piece has been read."""
        return next((each for each in self.cautions if each.kind in (Kind.CUT_SHORT, Kind.DAMAGED)), None)

    def __iter__(self) -> Iterator[Floats]:
        source = self._source
        if isinstance(source, Path) and not os.path.isfile(source):  # noqa: PTH113 (it cannot raise for an absurd name)
            problem = "is not a plain audio file" if os.path.exists(source) else "does not exist"  # noqa: PTH110
            raise InputError(f"{source} {problem}. Check the path.")
        try:
            yield from interruptibly(self._mono(self._levelled(self._checked())))
        except (av.FFmpegError, OSError, MemoryError) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            if is_shortage(error):
                raise Shortage(f"This machine lacks the resources to read {source} ({cause}). Try again.") from error
            with suppress(OSError):
                cause = "it is cut short" if lacks_bytes(source) else cause
            raise InputError(
                f"{source} cannot be decoded as audio ({cause}). Export it again, or remove it."
            ) from error

    def whole(self) -> Floats:
        return np.concatenate(list(self))

    def _checked(self) -> Iterator[Floats]:
        source, span, found = self._source, self._span, 0
        wanted = round(span.length * SAMPLE_RATE) if span and span.length else None
        with closing(self._track.pieces(span.start if span else None)) as pieces:
            for piece in pieces:
                found += len(piece := piece[: wanted and wanted - found])
                if not np.isfinite(piece).all():
                    raise InputError(f"{source} holds NaN or infinite samples. Export it again, or remove it.")
                check_length(source, found / SAMPLE_RATE, self._most_seconds)
                if found == wanted == 0:
                    break
                yield piece
                if found == wanted:
                    self._track.cautions.pop(Kind.CUT_SHORT, None)  # this part is whole
                    return
        if not found and (wanted == 0 or not span or span == (0, None)):
            raise InputError(f"{source} holds no audio. Export it again, or remove it.")
        if span and (not found or (wanted and wanted - found > _SLACK_SECONDS * SAMPLE_RATE)):
            end = f"{span.start + span.length:g} s" if span.length else "its end"
            way_out = "It is cut short, so copy it again" if lacks_bytes(source) else "Correct the times, in seconds"
            raise InputError(f"{source} ends before the part from {span.start:g} s to {end} does. {way_out}.")

    def _levelled(self, pieces: Iterator[Floats]) -> Iterator[Floats]:
        glance, gain = list[Floats](), 1.0
        for piece in pieces:
            glance.append(piece)
            if is_usual([piece]) or sum(each.size for each in glance) >= _GLANCE:
                break
        if self._track.unbounded or not is_usual(glance):
            if isinstance(source := self._source, Path):
                gain = _kept_gain(source, self._number, self._track.step, version_of(source))
            else:
                gain = _gain(source, self._number, self._track.step, self._most_seconds)
        if gain != 1:
            self._cautions.append(scaling_caution(gain))
        yield from (scaled(piece, gain) for piece in chain(glance, pieces))

    def _mono(self, pieces: Iterator[Floats]) -> Iterator[Floats]:
        if (channel := self._channel) is None:
            return mixed_down(pieces, self._cautions)
        return (np.ascontiguousarray(piece[:, min(channel, piece.shape[1] - 1)]) for piece in pieces)


@lru_cache(maxsize=4096)
def _kept_gain(path: Path, track: int | None, step: float, _version: Hashable) -> float:
    return _gain(path, track, step, None)


def _gain(source: Source, track: int | None, step: float, most_seconds: float | None) -> float:
    """Of the whole track, so that a quiet part or channel of a usual recording stays quiet."""

    def readable() -> Iterator[Floats]:
        seconds = 0.0
        try:
            for piece in Track(source, track, None, most_seconds).pieces(None):
                check_length(source, seconds := seconds + len(piece) / SAMPLE_RATE, most_seconds)
                yield np.where(np.isfinite(piece), piece, np.float32(0))
        except (av.FFmpegError, InputError) as error:  # a fault is reported by a reading that reaches it
            if is_shortage(error):
                raise

    return gain_for(interruptibly(readable()), step)


def stream_audio(
    path: Path, span: Span | None = None, *, channel: int | None = None, track: int | None = None
) -> Iterator[Floats]:
    """Short consecutive pieces from the container's zero, or of `span`. Warnings come at the end, once for a file."""
    yield from (reading := Reading(path, span or Span(0, None), channel=channel, track=track))
    warn(reading.cautions, path, path)


def load_audio(
    path: PathLike, span: Span | None = None, *, channel: int | None = None, track: int | None = None
) -> Floats:
    """Any audio file, as 16 kHz mono float32. `channel` and `track` count from 0."""
    return np.concatenate(list(stream_audio(Path(path), span, channel=channel, track=track)))


def stated_seconds(audio: Given) -> float:
    """The length in the file's header, or 0. Good for sorting, not for reporting."""
    try:
        with interruptible(), opened(source_of(audio)) as container:
            return (container.duration or 0) / av.time_base
    except (av.FFmpegError, OSError):
        return 0


def channels_of(source: Source, track: int | None) -> int:
    """1 for a file that cannot be read, which its reading reports."""
    unreadable = suppress(av.FFmpegError, OSError, InputError)
    with unreadable, interruptible(), closing(Track(source, track, 0, None).pieces(None)) as pieces:
        return max((piece.shape[1] for piece in islice(pieces, 2)), default=1)
    return 1
