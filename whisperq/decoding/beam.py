"""Beam search, with the choices that faster-whisper makes by default.

At each step the 2N likeliest continuations of a window's N beams are ranked. One that ends among the first N is set
aside, and the best N that go on are the next beams. The search is over once N have ended (a patience of 1), and the
one with the highest log probability for each token wins (a length penalty of 1).
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.decoding.engine import Batch
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.rules import Hypothesis, Rules, log_total
from whisperq.decoding.transcript import Decoded, Options, Stopwatch, Window

MOST_BEAMS = 64
_PART = 256  # tokens; the best of each part shows how good a candidate has to be, which spares sorting them all


class BeamEngine(GreedyEngine):
    def __init__(self, greedy: GreedyEngine, beams: int) -> None:
        super().__init__(greedy.steps, greedy.shape, greedy.vocabulary)
        self.thinning = greedy.thinning
        self.beams, self.batch_size = beams, -(-self.batch_size // beams)
        self.greedy: GreedyEngine = greedy.greedy if isinstance(greedy, BeamEngine) else greedy

    def write(self, encoded: list[Any], windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        if options.temperature:  # as in Whisper, sampling takes the search's place
            return super().write(encoded, windows, options, watch)
        with watch.stage("decoder"):
            batch = self.steps.start(encoded)
            rules, texts = self.begin(batch, windows, options)
            searches = [_Search(text, self.beams, rules) for text in texts]
            logits = batch.step(np.array([text.prefix for text in texts]))
            batch.fork(self.beams)
            live = list(searches)
            while True:
                for at in reversed(range(len(live))):  # backwards, since dropping a window moves the last one
                    if not live[at].advance(logits[at], batch, at * self.beams):
                        batch.drop(at)
                        live[at] = live[-1]
                        live.pop()
                if not live:
                    return [search.result() for search in searches]
                fed = np.array([token for search in live for token in search.latest()])
                logits = batch.step(fed[:, None]).reshape(len(live), self.beams, -1)


@dataclass(frozen=True)
class _Beam:
    text: Hypothesis
    score: float  # the log probability of all of it


class _Search:
    """One window's. A beam stays in its parent's row where it can, so that little of the cache is copied."""

    def __init__(self, empty: Hypothesis, size: int, rules: Rules) -> None:
        self._size, self._rules = size, rules
        self._beams = {0: _Beam(empty, 0.0)}  # by row; the rules may leave too few tokens to fill them all
        self._cached: list[list[int]] = [[] for _ in range(size)]  # what each row has after the prefix
        self._ended: list[_Beam] = []

    def advance(self, logits: Floats, batch: Batch, first_row: int) -> bool:
        """Takes its rows' logits [rows, vocabulary], and says whether the search goes on."""
        going: list[tuple[int, _Beam]] = []
        for rank, (row, token, score) in enumerate(self._candidates(logits)):
            parent = self._beams[row]
            text = copy(parent.text)
            text.tokens, text.logprobs = list(text.tokens), [*text.logprobs, score - parent.score]
            text.stop_reason = self._rules.append(text.tokens, token)
            if text.stop_reason == "timeout":  # the best so far, unless a whole text is better
                self._ended.append(_Beam(text, score))
                return False
            if not text.stop_reason:
                going.append((row, _Beam(text, score)))
            elif rank < self._size:
                self._ended.append(_Beam(text, score))
            if len(going) == self._size:
                break
        if len(self._ended) >= self._size or not going:
            return False
        self._seat(going, batch, first_row)
        return True

    def latest(self) -> list[int]:
        """The token to feed to each row. A row with no beam gets any."""
        return [tokens[-1] for tokens in self._cached]

    def result(self) -> Decoded:
        whole = [beam for beam in self._ended if beam.text.stop_reason != "repetition_guard"]  # loops score well
        return max(whole or self._ended, key=lambda beam: beam.score / max(1, len(beam.text.tokens))).text.result()

    def _candidates(self, logits: Floats) -> list[tuple[int, int, float]]:
        for row, beam in self._beams.items():
            self._rules.mask(logits[row], beam.text.tokens)
        return best_continuations(logits, {row: beam.score for row, beam in self._beams.items()}, 2 * self._size)

    def _seat(self, going: list[tuple[int, _Beam]], batch: Batch, first_row: int) -> None:
        parents = {row for row, _ in going}
        free = (row for row in range(self._size) if row not in parents)
        self._beams = {}
        for parent, beam in going:
            row = next(free) if parent in self._beams else parent
            if row != parent:
                pairs = enumerate(zip(self._cached[row], self._cached[parent], strict=True))
                if (parting := next((at for at, (own, its) in pairs if own != its), None)) is not None:
                    batch.copy(first_row + parent, first_row + row, len(beam.text.prefix) + parting)
            self._beams[row] = beam
        self._cached = [
            self._beams[row].text.tokens if row in self._beams else [*tokens, 0]
            for row, tokens in enumerate(self._cached)
        ]


def best_continuations(logits: Floats, scores: dict[int, float], count: int) -> list[tuple[int, int, float]]:
    """Up to `count` of (row, token, score with that token's log probability), the best first, for the scored rows."""
    rows, starts = list(scores), np.arange(0, logits.shape[1], _PART)
    leaders = np.stack([np.maximum.reduceat(logits[row], starts) for row in rows]).astype(np.float64)
    totals = [log_total(logits[row], peak) for row, peak in zip(rows, leaders.max(axis=1).tolist(), strict=True)]
    shifts = np.array(list(scores.values())) - totals
    leaders += shifts[:, None]
    ranked = np.argsort(-leaders, axis=None, kind="stable")[:count]
    # The best `count` lie in the `count` parts with the best leaders.
    which, parts = np.divmod(ranked, len(starts))
    tokens = starts[parts, None] + np.arange(_PART)
    found = logits[np.array(rows)[which, None], tokens.clip(max=logits.shape[1] - 1)] + shifts[which, None]
    found[tokens >= logits.shape[1]] = -np.inf
    places = np.flatnonzero(found >= leaders.flat[ranked[-1]] if len(ranked) == count else found > -np.inf)
    places = places[np.argsort(-found.flat[places], kind="stable")[:count]]
    best = [(rows[which[place // _PART]], int(tokens.flat[place]), float(found.flat[place])) for place in places]
    return [each for each in best if each[2] > -np.inf]
