"""What pruning listens to. A neuron that is removed is gone for every language and room, so the audio is varied."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle

import numpy as np

from whisperq.audio.degrade import at_unit_power, with_noise
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.data.clip import Clip
from whisperq.quantization.calibration import varied

_SECONDS = (4, 30, 9, 18, 2, 30, 13, 24)  # of the windows, in turn
_PLAIN_SECONDS = 6  # of a clip, where it is taken as it is
_SILENT_SHARE = 0.4  # of the pieces are followed by up to a second of silence, in which sinks may form
_BABBLE_SHARE, _BABBLE_DECIBELS, _VOICES = 0.2, (3, 15), 4


def windows_of(clips: Sequence[Clip], seed: int) -> Iterator[Floats]:
    """Silence and noise, and then no end of speech."""
    rng = np.random.default_rng(seed)
    yield np.zeros(SAMPLE_RATE, np.float32)
    yield 0.05 * rng.standard_normal(3 * SAMPLE_RATE, np.float32)
    pieces, audio = _pieces(clips, rng), np.zeros(0, np.float32)
    for seconds in cycle(_SECONDS):
        while len(audio) < seconds * SAMPLE_RATE:
            audio = np.append(audio, next(pieces))
        window, audio = np.split(audio, [seconds * SAMPLE_RATE])
        yield window


def _pieces(clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Floats]:
    for number, clip in zip(count(), cycle(clips), strict=False):
        audio, length = clip.audio(), _PLAIN_SECONDS * SAMPLE_RATE
        start = rng.integers(max(1, len(audio) - length))
        piece = varied(audio, int(rng.integers(2**31))) if number % 3 else audio[start : start + length]
        yield in_babble(piece, clips, rng.uniform(*_BABBLE_DECIBELS), rng) if rng.random() < _BABBLE_SHARE else piece
        if rng.random() < _SILENT_SHARE:
            yield np.zeros(rng.integers(SAMPLE_RATE), np.float32)


def in_babble(audio: Floats, clips: Sequence[Clip], decibels: float, rng: np.random.Generator) -> Floats:
    voices = (varied(clips[at].audio(), int(rng.integers(2**31))) for at in rng.integers(len(clips), size=_VOICES))
    babble = np.sum([at_unit_power(np.resize(voice, len(audio)) + np.float32(1e-6)) for voice in voices], axis=0)
    return with_noise(audio, at_unit_power(babble), decibels, rng)
