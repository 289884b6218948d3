"""Audio in memory: 16 kHz mono float32."""

import numpy as np
from numpy.typing import NDArray

from whisperq.errors import InputError

Floats = NDArray[np.float32]

SAMPLE_RATE = 16_000
WINDOW_SECONDS = 30
WINDOW_SAMPLES = WINDOW_SECONDS * SAMPLE_RATE
FRAME = SAMPLE_RATE // 50  # samples in 20 ms, which is also the step between timestamps

SILENCE_RMS = 10 ** (-60 / 20)


def as_waveform(samples: object) -> Floats:
    """A caller's array, checked. Integers are refused because their scale is a guess."""
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind != "f":
        raise InputError(
            f"Audio must be a path, or a 1-D float array at 16 kHz, not {array.dtype} of shape {array.shape}. "
            "Mix channels down, and divide 16-bit samples by 32768."
        )
    if array.size == 0 or not np.isfinite(array).all():
        raise InputError("The audio array is empty, or holds NaN or infinite samples.")
    return array.astype(np.float32, copy=False)


def loudness(audio: Floats) -> Floats:
    """RMS of each 20 ms."""
    frames = np.pad(audio, (0, -len(audio) % FRAME)).reshape(-1, FRAME)
    return np.sqrt(np.square(frames).mean(axis=1))


def is_silent(audio: Floats) -> bool:
    """True when no 20 ms reaches -60 dBFS."""
    return bool(loudness(audio).max() < SILENCE_RMS)
