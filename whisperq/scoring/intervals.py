"""Intervals for paired differences."""

from collections.abc import Hashable, Sequence
from functools import cache
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]

MIN_GROUPS = 20
MAX_ROUNDS = 5
TAIL = 0.025  # on each side of a 95% interval
_DRAWS = 4000
OUTLIER = 15  # words, in one clip
_PHRASE = 3  # words


def choose_groups(*candidates: tuple[str, Sequence[Hashable]]) -> tuple[str, Sequence[Hashable]]:
    """The first (name, labels) with enough groups to resample, or else the last."""
    return next((candidate for candidate in candidates if len(set(candidate[1])) >= MIN_GROUPS), candidates[-1])


def error_interval(
    increases: ArrayLike, words: ArrayLike, groups: Sequence[Hashable], tail: float = TAIL
) -> Interval | None:
    """For 100 x sum(increases) / sum(words), in points."""
    high, low = (upper_limit(sign * np.asarray(increases, float), words, groups, tail) for sign in (1, -1))
    return None if high is None or low is None else (-low, high)


def upper_limit(
    increases: ArrayLike, words: ArrayLike, groups: Sequence[Hashable], tail: float, wary: bool = False
) -> float | None:
    """The true change, in points, is above this with a probability of `tail`.

    It is Student's limit for a ratio of sums over groups, with Hall's correction for skew. Where a few clips hold
    much of a loss, more like them may have been missed, so the limit moves out. It never moves in for a few large
    gains, which could as well have been losses. Far out in the tail a sample understates its skew, so a `wary` limit
    takes the skew of the losses alone, and allows for one more lost phrase.
    """
    change, total = _group_sums([increases, words], groups)
    if (count := len(total)) < 2 or not total.any():
        return None
    residuals = change - change.sum() / total.sum() * total
    # One more loss is always allowed for: clips that all agree do not prove that the next will, and where one text
    # ran away, the other may do so next.
    largest = np.abs(increases).max()
    unseen = largest if largest >= OUTLIER else _PHRASE if wary else 1
    variance = (residuals**2).sum() * count / (count - 1) + unseen**2
    skew = max(0.0, (((residuals.clip(0) if wary else residuals) ** 3).sum() + unseen**3) / variance**1.5)
    reach = _student(count - 1, tail) + skew * (2 * _student(np.inf, tail) ** 2 + 1) / 6
    return float(100 * (change.sum() + reach * sqrt(variance)) / total.sum())


def speedup_interval(
    baseline: ArrayLike, candidate: ArrayLike, groups: Sequence[Hashable], rounds: Sequence[int], seed: int
) -> Interval | None:
    """For sum(baseline) / sum(candidate): the wider of a bootstrap and a t interval over the rounds.

    Two processes with the same model differ by a few percent, which no resampling of clips can show.
    Each round had new processes, so the spread between rounds holds that difference.
    """
    by_round = _group_sums([baseline, candidate], rounds)
    count = by_round.shape[1]
    if count < 2:
        return None
    before, after = _resampled_sums([baseline, candidate], groups, np.random.default_rng(seed))
    low, high = _middle(before / after)
    estimate = float(by_round[0].sum() / by_round[1].sum())
    factor = float(np.exp(_student(count - 1, TAIL) * np.log(by_round[0] / by_round[1]).std(ddof=1) / sqrt(count)))
    return min(low, estimate / factor), max(high, estimate * factor)


@cache
def _student(degrees: float, tail: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - tail))


def _group_sums(columns: list[ArrayLike], groups: Sequence[Hashable]) -> NDArray[np.float64]:
    """[columns, groups]"""
    numbers: dict[Hashable, int] = {}
    index = [numbers.setdefault(group, len(numbers)) for group in groups]
    return np.array([np.bincount(index, np.asarray(column, float)) for column in columns])


def _resampled_sums(
    columns: list[ArrayLike], groups: Sequence[Hashable], rng: np.random.Generator
) -> NDArray[np.float64]:
    """[columns, draws]"""
    sums = _group_sums(columns, groups)
    count, chunk = sums.shape[1], 100  # in chunks, so that memory does not grow with draws x clips
    parts = [sums.take(rng.integers(count, size=(chunk, count)), 1).sum(axis=2) for _ in range(_DRAWS // chunk)]
    return np.concatenate(parts, axis=1)


def _middle(draws: NDArray[np.float64]) -> Interval:
    low, high = np.quantile(draws, [TAIL, 1 - TAIL])
    return float(low), float(high)
