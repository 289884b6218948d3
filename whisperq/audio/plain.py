"""WAV that already is 16 kHz, mono and 16-bit. It is read directly, since FFmpeg takes milliseconds to open a file."""

import struct
from collections.abc import Iterator

import numpy as np

from whisperq.audio.source import Source, size_of
from whisperq.audio.waveform import SAMPLE_RATE, Floats

STEP = 2.0**-15
_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_LARGEST = 2**32  # bytes that a header can state


def plain_samples(source: Source) -> int:
    """0 unless the file is the usual header, and exactly the samples that it states."""
    size = size_of(source)
    if not _HEADER.size < size < _LARGEST or size % 2:
        return 0
    data, form = size - _HEADER.size, (16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16)
    with source.open("rb") as file:
        is_plain = file.read(_HEADER.size) == _HEADER.pack(b"RIFF", size - 8, b"WAVEfmt ", *form, b"data", data)
    return data // 2 if is_plain else 0


def plain_pieces(source: Source) -> Iterator[Floats]:
    """[samples, 1], a second at a time."""
    with source.open("rb") as file:
        file.seek(_HEADER.size)
        while content := file.read(2 * SAMPLE_RATE):
            yield np.frombuffer(content, "<i2", len(content) // 2).reshape(-1, 1) * np.float32(STEP)
