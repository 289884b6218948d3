"""Voice activity detection. Silence, hiss and hum are steady, and speech rises and falls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import FRAME, Floats

# Edges in 50 Hz bins. No band is under 400 Hz wide, since chance alone moves a narrow one by many decibels.
_BANDS = (2, 10, 20, 40, 80, 140)
_SMOOTHING = 9  # frames of 20 ms
_LONGEST_RISE = 81  # frames; speech dips in some band within any 1.6 s
_RISE = 10 ** (7 / 10)  # in power
_FLOOR = 10 ** (-90 / 10)  # the last bit of 16-bit audio
_TAPER = np.hanning(FRAME).astype(np.float32)
_TO_MEAN_POWER = 2 * FRAME / float(np.square(_TAPER).sum())


def voice_activity(audio: Floats) -> NDArray[np.bool_]:
    """For each 20 ms, whether some band stands above its surroundings. Music and knocks count too."""
    frames = np.pad(audio, (0, -len(audio) % FRAME), mode="reflect").reshape(-1, FRAME)
    spectrum = np.fft.rfft(frames * _TAPER, norm="forward")[:, : _BANDS[-1]]  # a norm keeps NumPy in float32
    power = np.add.reduceat(np.square(spectrum.real) + np.square(spectrum.imag), _BANDS[:-1], axis=1)
    level = _around(np.add, power.T * _TO_MEAN_POWER, _SMOOTHING) / _SMOOTHING + _FLOOR
    # An opening: it follows a step, such as a fan that starts, and passes under anything shorter.
    background = _around(np.maximum, _around(np.minimum, level, _LONGEST_RISE), _LONGEST_RISE)
    return np.asarray((level > _RISE * background).any(axis=0))


def _around(combine: np.ufunc, values: NDArray[Any], span: int) -> NDArray[Any]:
    """Combines each frame with its neighbours, `span` in all, which is a power of 3. `values` is [bands, frames]."""
    values, step = np.pad(values, ((0, 0), (span // 2, span // 2)), mode="reflect"), 1
    while step < span:
        values = combine(combine(values[:, : -2 * step], values[:, step:-step]), values[:, 2 * step :])
        step *= 3
    return values
