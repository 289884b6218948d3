"""Whisper's log-mel features, computed for the speech only: every frame of padding is the same."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES, Floats

N_FFT = 400
HOP = 160
WINDOW_FRAMES = WINDOW_SAMPLES // HOP

_HANN = np.hanning(N_FFT + 1)[:-1].astype(np.float32) * N_FFT  # which that norm divides by
_POWER_FLOOR = 1e-10


def sounding_frames(samples: int) -> int:
    """How many frames overlap the audio."""
    return min(WINDOW_FRAMES, -(-(samples + N_FFT // 2) // HOP))


def log_mel(audio: Floats, mels: int, frames: int = WINDOW_FRAMES) -> Floats:
    """[mels, frames]: the first `frames` columns of the features of `audio` padded to 30 s."""
    sounding = sounding_frames(len(audio))
    padded = np.zeros(min(WINDOW_SAMPLES, sounding * HOP + N_FFT), np.float32)
    padded[: len(audio)] = audio
    windows = sliding_window_view(np.pad(padded, N_FFT // 2, mode="reflect"), N_FFT)[::HOP][:sounding]
    spectrum = np.fft.rfft(windows * _HANN, norm="forward")  # with no norm, NumPy takes four times as long, in float64
    power = np.ascontiguousarray((np.square(spectrum.real) + np.square(spectrum.imag)).T)

    # The filters are 97% zeros. A matrix product would also wake BLAS threads, which spin on the runtime's cores.
    features = np.zeros((mels, frames), np.float32)
    for row, (first, weights) in enumerate(mel_filters(mels)):
        np.einsum("b,bf->f", weights, power[first : first + len(weights)], out=features[row, :sounding])
    np.log10(np.maximum(features, _POWER_FLOOR, out=features), out=features)
    return (np.maximum(features, features.max() - 8) + 4) / 4


def mel_matrix(mels: int) -> Floats:
    """[mels, FFT bins]"""
    filters = np.zeros((mels, N_FFT // 2 + 1), np.float32)
    for row, (first, triangle) in enumerate(mel_filters(mels)):
        filters[row, first : first + len(triangle)] = triangle
    return filters


@cache
def mel_filters(mels: int) -> list[tuple[int, Floats]]:
    """Slaney's triangles of equal area, each as (first FFT bin, weights)."""
    # The scale is linear up to 1 kHz, which is 15 mels. Above, 27 mels span a factor of 6.4.
    step = np.log(6.4) / 27
    points = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / step, mels + 2)
    hertz: NDArray[np.float64] = np.where(points < 15, points * 1000 / 15, 1000 * np.exp((points - 15) * step))
    bins = np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE)
    filters = []
    for low, peak, high in sliding_window_view(hertz, 3):
        triangle = np.interp(bins, (low, peak, high), (0, 2 / (high - low), 0)).astype(np.float32)
        filters.append((int(np.argmax(triangle > 0)), np.trim_zeros(triangle)))
    return filters
