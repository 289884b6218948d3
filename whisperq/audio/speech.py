"""Finding the speech in a recording, and muting the rest. Nothing is cut out, so times need no mapping back."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.silero import STEP, Scorer, Silero, shared
from whisperq.audio.waveform import FRAME, SAMPLE_RATE, Floats
from whisperq.audio.windows import AudioBuffer

_BEGINS, _GOES_ON = 0.5, 0.35  # probabilities, as Silero recommends
SURE = 0.98  # even in noise as loud as itself, a sentence reaches this somewhere
_BREAK = 5 * STEP  # a shorter dip does not end the speech
_SHORTEST = 6 * STEP  # about 0.2 s; less is a click or a knock
_BESIDE = SAMPLE_RATE * 4 // 10  # left unmuted on each side of speech
_PAUSE = 2 * SAMPLE_RATE  # a shorter one is left unmuted, since soft words hide there
_BLOCK = 400 * STEP
_AHEAD = 100 * STEP  # more than a pause and the shortest speech, so that a block's fate is known
_GLANCE = 6 * STEP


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
    def __init__(self, model: Silero) -> None:
        self._scorer = Scorer(model)
        self._spans: list[tuple[int, int]] = []  # samples
        self._scored = 0
        self._start, self._end = 0, -_BREAK  # of the latest span, which may be too short to count so far

    def alone(self, pieces: Iterable[Floats]) -> Iterator[Floats]:
        """The same samples, with zeros for those that are far from speech."""
        buffer = AudioBuffer(pieces)
        while len(ahead := buffer.peek(_BLOCK + _AHEAD)):
            if len(new := ahead[self._scored - buffer.position :]):
                self._find(self._scorer.probabilities(new))
            block = self._muted(buffer.position, ahead[:_BLOCK])
            buffer.advance(len(block))
            yield block

    def activity(self, origin: int, audio: Floats) -> NDArray[np.bool_]:
        """For each 20 ms of audio that `alone` has given, from sample `origin`, whether it is speech."""
        active = np.zeros(-(-len(audio) // FRAME), bool)
        for start, end in self._within(origin, origin + len(audio)):
            active[max(0, start - origin) // FRAME : (end - origin) // FRAME] = True
        return active

    def _find(self, probabilities: Floats) -> None:
        for probability in probabilities.tolist():
            speaking = self._scored - self._end < _BREAK
            if probability >= (_GOES_ON if speaking else _BEGINS):
                self._start, self._end = self._start if speaking else self._scored, self._scored + STEP
                if self._spans and self._spans[-1][0] == self._start:
                    self._spans.pop()
                if self._end - self._start >= _SHORTEST:
                    self._spans.append((self._start, self._end))
            self._scored += STEP

    def _muted(self, origin: int, audio: Floats) -> Floats:
        kept, before = np.zeros_like(audio), None
        for start, end in self._within(origin - _PAUSE, origin + len(audio) + _PAUSE):
            first = before if before is not None and start - before < _PAUSE else start - _BESIDE
            part = slice(max(0, first - origin), max(0, end + _BESIDE - origin))
            kept[part], before = audio[part], end
        return kept

    def _within(self, start: int, end: int) -> list[tuple[int, int]]:
        first = bisect_right(self._spans, start, key=lambda span: span[1])
        return self._spans[first : bisect_right(self._spans, end - 1, key=lambda span: span[0])]
