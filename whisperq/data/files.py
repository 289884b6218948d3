"""Any audio file as 16 kHz mono float32. PyAV carries its own FFmpeg, so the system needs none."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from whisperq.data.audio import SAMPLE_RATE, Floats
from whisperq.errors import InputError, first_line

SUFFIXES = frozenset(
    ".aac .aif .aiff .amr .au .caf .flac .m4a .m4b .mka .mkv .mov .mp2 .mp3 .mp4 "
    ".oga .ogg .opus .sph .wav .wave .webm .wma".split()
)
_FILTER_SECONDS = 0.01  # longer than the resampler's filter


def stream_audio(path: Path) -> Iterator[Floats]:
    """Short consecutive pieces, so that memory does not grow with the file."""
    if not path.is_file():
        problem = "is a folder, not an audio file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    heard = False
    try:
        for piece in _decode(path):
            if not np.isfinite(piece).all():
                raise InputError(f"{path} holds NaN or infinite samples. Export it again, or remove it.")
            heard = heard or piece.size > 0
            yield piece
    except (av.FFmpegError, OSError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path} cannot be decoded as audio ({cause}). Export it again, or remove it.") from error
    if not heard:
        raise InputError(f"{path} holds no audio. Export it again, or remove it.")


def stated_seconds(path: Path) -> float:
    """The length in the file's header, or 0. Good for sorting, not for reporting."""
    try:
        with _opened(path) as container:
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


def _decode(path: Path) -> Iterator[Floats]:
    with _opened(path) as container:
        if not container.streams.audio:
            return
        resampler, source, seconds = None, None, 0.0
        for frame in container.decode(container.streams.audio[0]):
            # Joined MP3 files may change rate or layout midway.
            if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != source:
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


def load_audio(path: Path) -> Floats:
    return np.concatenate(list(stream_audio(path)))
