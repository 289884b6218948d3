"""Any audio file as 16 kHz mono float32. PyAV carries its own FFmpeg, so the system needs none."""

import os
import struct
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.errors import InputError, first_line
from whisperq.options import PathLike
from whisperq.system.interrupts import interruptible, interruptibly
from whisperq.system.limits import AUDIO_HOURS, SAMPLE_RATES

SUFFIXES = frozenset(
    ".aac .aif .aiff .amr .au .caf .flac .m4a .m4b .mka .mkv .mov .mp2 .mp3 .mp4 "
    ".oga .ogg .opus .sph .wav .wave .webm .wma".split()
)
_FILTER_SECONDS = 0.01  # longer than the resampler's filter
_LEAD_SECONDS = 1  # decoded before a part, for the codec to settle
_SLACK_SECONDS = 1  # by which a part may overrun its file, since manifests round


class Span(NamedTuple):
    """A part of a file, in seconds."""

    start: float
    length: float | None  # None: to the end


def stream_audio(path: Path, span: Span | None = None) -> Iterator[Floats]:
    """Short consecutive pieces, so that memory does not grow with the file."""
    if not os.path.isfile(path):  # noqa: PTH113 (it cannot raise for an absurd name)
        problem = "is not a plain audio file" if os.path.exists(path) else "does not exist"  # noqa: PTH110
        raise InputError(f"{path} {problem}. Check the path.")
    heard = 0
    try:
        for piece in interruptibly(_part(path, span) if span else _decode(path)):
            if not np.isfinite(piece).all():
                raise InputError(f"{path} holds NaN or infinite samples. Export it again, or remove it.")
            heard += piece.size
            _check_length(path, heard / SAMPLE_RATE)
            yield piece
    except (av.FFmpegError, OSError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path} cannot be decoded as audio ({cause}). Export it again, or remove it.") from error
    if not heard:
        raise InputError(f"{path} holds no audio. Export it again, or remove it.")


def _check_length(path: Path, seconds: float) -> None:
    if seconds > AUDIO_HOURS * 3600:
        raise InputError(f"{path} is over the limit of {AUDIO_HOURS} hours. Cut it into parts.")


def _part(path: Path, span: Span) -> Iterator[Floats]:
    left = round(span.length * SAMPLE_RATE) if span.length else None
    found = 0
    with closing(_decode(path, span.start)) as pieces:
        for piece in pieces:
            found += len(piece := piece[: left and left - found])
            yield piece
            if found == left:
                return
    if not found or (left and left - found > _SLACK_SECONDS * SAMPLE_RATE):
        end = f"{span.start + span.length:g} s" if span.length else "its end"
        raise InputError(
            f"{path} ends before the part from {span.start:g} s to {end} does. Correct the times, in seconds."
        )


def stated_seconds(path: Path) -> float:
    """The length in the file's header, or 0. Good for sorting, not for reporting."""
    try:
        with interruptible(), _opened(path) as container:
            return (container.duration or 0) / av.time_base
    except (av.FFmpegError, OSError):
        return 0


@contextmanager
def _opened(path: Path) -> Iterator["av.container.InputContainer"]:
    with path.open("rb") as file:
        raw, options = _big_endian_floats(file)
        # A file object and no protocols: neither a name nor a playlist can make FFmpeg open anything else.
        options["protocol_whitelist"] = "none"
        with av.open(file, "r", format=raw, options=options, metadata_errors="ignore") as container:
            yield container


def _big_endian_floats(file: BinaryIO) -> tuple[str | None, dict[str, str]]:
    """FFmpeg refuses a float RIFX file, but reads its samples as a raw stream. Returns (format, options)."""
    header = file.read(4096)
    file.seek(0)
    described, data = header.find(b"fmt "), header.find(b"data")
    if header[:4] != b"RIFX" or not 0 < described <= data - 24:
        return None, {}
    tag, channels, rate, _, _, bits = struct.unpack_from(">HHIIHH", header, described + 8)
    if (tag, bits) not in ((3, 32), (3, 64)):
        return None, {}
    return f"f{bits}be", {"sample_rate": str(rate), "ch_layout": f"{channels}c", "skip_initial_bytes": str(data + 8)}


def _decode(path: Path, start: float = 0) -> Generator[Floats, None, None]:
    with _opened(path) as container:
        if not container.streams.audio:
            return
        _check_length(path, (container.duration or 0) / av.time_base)
        frames, at = _frames_from(container, start)
        skip = round((start - at) * SAMPLE_RATE)
        for piece in _resampled(frames, path):
            if skip < len(piece):
                yield piece[max(skip, 0) :]
            skip -= len(piece)


def _frames_from(container: "av.container.InputContainer", start: float) -> tuple[Iterator[av.AudioFrame], float]:
    """Frames from somewhat before `start`, and when the first begins. So a file's many parts cost one reading of it."""
    stream = container.streams.audio[0]
    if start <= _LEAD_SECONDS or not stream.time_base:
        return container.decode(stream), 0
    # Codecs have their own idea of zero, so time is counted from the first frame that a whole reading gives.
    first = next(container.decode(stream), None)
    if first is None or first.pts is None:
        return chain([first] if first else [], container.decode(stream)), 0
    container.seek(first.pts + int((start - _LEAD_SECONDS) / stream.time_base), stream=stream)
    frames = container.decode(stream)
    landed = next(frames, None)
    if landed is None or landed.pts is None:
        return iter(()), 0
    return chain([landed], frames), float((landed.pts - first.pts) * stream.time_base)


def _resampled(frames: Iterator[av.AudioFrame], path: Path) -> Iterator[Floats]:
    resampler, source, seconds = None, None, 0.0
    for frame in frames:
        # Joined MP3 files may change rate or layout midway.
        if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != source:
            if frame.sample_rate not in SAMPLE_RATES:
                raise InputError(
                    f"{path} says that it has {frame.sample_rate:,} samples a second, outside the limits of "
                    f"{SAMPLE_RATES[0]:,} to {SAMPLE_RATES[-1]:,}. Export it again."
                )
            yield from _mixed_down(resampler, None)
            # A second at a time: handling each of a codec's short frames costs as much as decoding it.
            resampler, source = av.AudioResampler(format="flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE), shape
        frame.pts = None
        seconds += frame.samples / frame.sample_rate
        yield from _mixed_down(resampler, frame)
    yield from _mixed_down(resampler, None)
    if 0 < seconds < _FILTER_SECONDS:  # the resampler may have returned nothing, and the file is not empty
        yield np.zeros(1, np.float32)


def _mixed_down(resampler: av.AudioResampler | None, frame: av.AudioFrame | None) -> Iterator[Floats]:
    # FFmpeg's own float downmix adds 3 dB to stereo, so the channels are averaged here.
    for out in resampler.resample(frame) if resampler else ():
        yield out.to_ndarray().reshape(out.samples, -1).mean(axis=1, dtype=np.float32)


def load_audio(path: PathLike, span: Span | None = None) -> Floats:
    """Any audio file, as 16 kHz mono float32."""
    return np.concatenate(list(stream_audio(Path(path), span)))
