"""Finding the speech in a recording, and muting the rest. Nothing is cut out, so times need no mapping back."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.silero import STEP, Scorer, Silero, shared
from whisperq.audio.waveform import FRAME, SAMPLE_RATE, Floats
from whisperq.audio.windows import AudioBuffer

SURE = 0.98  # even in noise as loud as itself, a sentence reaches this somewhere
_BREAK = 5 * STEP  # a shorter dip does not end the speech
_BLOCK = 400 * STEP
_GLANCE = 6 * STEP


@dataclass(frozen=True)
class Sensitivity:
    """Probabilities as Silero recommends them, and lengths in samples."""

    begins: float = 0.5
    goes_on: float = 0.35
    shortest: int = 6 * STEP  # about 0.2 s; less is a click or a knock
    pause: int = 2 * SAMPLE_RATE  # a shorter one is left unmuted, since soft words hide there
    beside: int = SAMPLE_RATE * 4 // 10  # left unmuted on each side of speech


def best_chance_of_speech(audio: Floats) -> float:
    """Silero's highest probability, or the first that is SURE. Most speech shows in a glance at its loudest part."""
    steps = audio[: len(audio) // STEP * STEP].reshape(-1, STEP)
    if len(steps):
        start = max(0, int(np.einsum("ij,ij->i", steps, steps).argmax()) * STEP - _GLANCE // 2)
        if (best := float(Scorer(shared()).probabilities(audio[start : start + _GLANCE]).max())) >= SURE:
            return best
    scorer, best, start, size = Scorer(shared()), 0.0, 0, 4 * _GLANCE
    while start < len(audio) and best < SURE:
        best = max(best, float(scorer.probabilities(audio[start : start + size]).max()))
        start += size
    return best


class Speech:
    def __init__(self, model: Silero, sensitivity: Sensitivity = Sensitivity()) -> None:
        self._scorer, self._set = Scorer(model), sensitivity
        self._reach = max(sensitivity.pause, sensitivity.beside)
        # More than a pause and the shortest speech, so that a block's fate is known
        self._ahead = ((self._reach + sensitivity.shortest) // STEP + 32) * STEP
        self._spans: list[tuple[int, int]] = []  # samples
        self._scored = 0
        self._start, self._end = 0, -_BREAK  # of the latest span, which may be too short to count so far

    def alone(self, pieces: Iterable[Floats]) -> Iterator[Floats]:
        """The same samples, with zeros for those that are far from speech."""
        buffer = AudioBuffer(pieces)
        while len(ahead := buffer.peek(_BLOCK + self._ahead)):
            if len(new := ahead[self._scored - buffer.position :]):
                self._find(self._scorer.probabilities(new))
            block = self._muted(buffer.position, ahead[:_BLOCK])
            buffer.advance(len(block))
            yield block

    def seconds_kept(self, audio: Floats) -> float:
        self._find(self._scorer.probabilities(audio))
        return float(self._muted(0, np.ones_like(audio)).sum(dtype=np.float64)) / SAMPLE_RATE

    def activity(self, origin: int, audio: Floats) -> NDArray[np.bool_]:
        """For each 20 ms of audio that `alone` has given, from sample `origin`, whether it is speech."""
        active = np.zeros(-(-len(audio) // FRAME), bool)
        for start, end in self._within(origin, origin + len(audio)):
            active[max(0, start - origin) // FRAME : (end - origin) // FRAME] = True
        return active

    def _find(self, probabilities: Floats) -> None:
        for probability in probabilities.tolist():
            speaking = self._scored - self._end < _BREAK
            if probability >= (self._set.goes_on if speaking else self._set.begins):
                self._start, self._end = self._start if speaking else self._scored, self._scored + STEP
                if self._spans and self._spans[-1][0] == self._start:
                    self._spans.pop()
                if self._end - self._start >= self._set.shortest:
                    self._spans.append((self._start, self._end))
            self._scored += STEP

    def _muted(self, origin: int, audio: Floats) -> Floats:
        kept, before = np.zeros_like(audio), None
        for start, end in self._within(origin - self._reach, origin + len(audio) + self._reach):
            first = before if before is not None and start - before < self._set.pause else start - self._set.beside
            part = slice(max(0, first - origin), max(0, end + self._set.beside - origin))
            kept[part], before = audio[part], end
        return kept

    def _within(self, start: int, end: int) -> list[tuple[int, int]]:
        first = bisect_right(self._spans, start, key=lambda span: span[1])
        return self._spans[first : bisect_right(self._spans, end - 1, key=lambda span: span[0])]
