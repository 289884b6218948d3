"""Variations on calibration audio, so that rounding does not fit one room, one microphone and one language."""

import numpy as np
from scipy.signal import fftconvolve, resample_poly

from whisperq.audio.degrade import at_unit_power, with_noise
from whisperq.audio.waveform import SAMPLE_RATE, Floats

_SECONDS = 3, 6
_PAUSES = 0.8, 0.5  # at most, in seconds, before and after
_SLOWEST, _FASTEST, _USUAL = 17, 25, 20  # speeds, which shift the pitch too
_CUTOFFS = (8000, 8000, 8000, 6500, 3800)  # Hz
_BANDS, _BAND_DECIBELS = 8, 6  # of the random equalizer
_ECHO_SHARE, _ECHO_SAMPLES = 0.4, 4000
_NOISE_DECIBELS = 5, 50  # below the speech
_MOST_QUIETING = 24  # dB

# The languages that a model is made to write in: those of Whisper's training data with the most hours, or a script
# of their own. Each variation takes one of each list.
_COMMON = ("zh", "de", "es", "ru")
_OTHERS = tuple("ko fr ja pt tr pl it nl ar sv id hi fi vi he uk el th cs".split())


def languages_of(variation: int) -> tuple[str, str]:
    return _COMMON[variation // 2 % len(_COMMON)], _OTHERS[variation % len(_OTHERS)]


def varied(audio: Floats, variation: int) -> Floats:
    """A few seconds of `audio`, in another voice and room.

    Every other variation runs backwards, which keeps the sounds of speech and drops the habits of its language.
    """
    rng = np.random.default_rng(variation)
    length = min(len(audio), int(rng.uniform(*_SECONDS) * SAMPLE_RATE))
    start = rng.integers(len(audio) - length + 1)
    sound = resample_poly(audio[start : start + length], _USUAL, rng.integers(_SLOWEST, _FASTEST + 1))
    pauses = [int(rng.uniform(0, most) * SAMPLE_RATE) for most in _PAUSES]
    sound = _equalized(np.pad(sound[::-1] if variation % 2 else sound, pauses), rng, cutoff=rng.choice(_CUTOFFS))
    if rng.random() < _ECHO_SHARE:
        room = 0.04 * rng.normal(size=_ECHO_SAMPLES) * np.exp(-np.arange(_ECHO_SAMPLES) / rng.uniform(200, 900))
        sound = fftconvolve(sound, np.append(1, room))[: len(sound)].astype(np.float32)
    noise = at_unit_power(_equalized(rng.normal(size=len(sound)), rng, slope=rng.random()))
    sound = with_noise(sound, noise, rng.uniform(*_NOISE_DECIBELS), rng)
    return sound * np.float32(10 ** (-rng.uniform(0, _MOST_QUIETING) / 20) / (np.abs(sound).max() or 1))


def _equalized(sound: np.ndarray, rng: np.random.Generator, cutoff: float = SAMPLE_RATE, slope: float = 0) -> Floats:
    """A `slope` of 1 turns white noise brown."""
    hertz = np.fft.rfftfreq(len(sound), 1 / SAMPLE_RATE)
    pitch = np.log1p(hertz / 300)
    decibels = np.interp(pitch, np.linspace(0, pitch[-1], _BANDS), rng.normal(0, _BAND_DECIBELS, _BANDS))
    gains = 10 ** (decibels / 20) * (hertz <= cutoff) / (1 + hertz / 200) ** slope
    return np.fft.irfft(np.fft.rfft(sound) * gains, len(sound)).astype(np.float32)
