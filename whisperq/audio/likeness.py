"""Whether two streams of audio are one recording, whatever the codec and the gain."""

from collections.abc import Iterable

import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES, Floats
from whisperq.audio.windows import AudioBuffer

_BLOCK = SAMPLE_RATE // 4  # about a syllable, and long enough to resolve a voice's harmonics
_BINS = slice(75, 850)  # of 4 Hz: the telephone band, which every codec keeps
_LOUD = 0.1  # of the mean block's power; codecs invent what is quieter
_ALIKE = 0.88  # cosine; unrelated white noise has 0.79


def sound_alike(ours: Iterable[Floats], theirs: Iterable[Floats]) -> bool:
    """Every loud block must match, so a shared greeting, or all but one word, is not enough."""
    buffers, compared = (AudioBuffer(ours), AudioBuffer(theirs)), False
    while samples := min(len(buffer.peek(WINDOW_SAMPLES)) for buffer in buffers):
        one, other = (_spectra(buffer.peek(samples)) for buffer in buffers)
        powers = np.square([one, other]).sum(axis=2)  # [2, blocks]
        loud = (powers > _LOUD * powers.mean(axis=1, keepdims=True)).any(axis=0)
        if ((one * other).sum(axis=1) <= _ALIKE * np.sqrt(powers.prod(axis=0)))[loud].any():
            return False
        compared |= bool(loud.any())
        for buffer in buffers:
            buffer.advance(samples)
    return compared


def _spectra(audio: Floats) -> Floats:
    blocks = np.pad(audio, (0, -len(audio) % _BLOCK)).reshape(-1, _BLOCK)
    return np.abs(np.fft.rfft(blocks)[:, _BINS])
