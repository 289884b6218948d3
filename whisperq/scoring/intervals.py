"""95% intervals for paired differences."""

from collections.abc import Hashable, Sequence
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]

MIN_GROUPS = 20
_DRAWS = 4000
# Student's t at 97.5%, by degrees of freedom
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}
MAX_ROUNDS = len(_T) + 1


def choose_groups(*candidates: tuple[str, Sequence[Hashable]]) -> tuple[str, Sequence[Hashable]]:
    """The first (name, labels) with enough groups to resample, or else the last."""
    return next((candidate for candidate in candidates if len(set(candidate[1])) >= MIN_GROUPS), candidates[-1])


def error_interval(increases: ArrayLike, words: ArrayLike, groups: Sequence[Hashable], seed: int) -> Interval | None:
    """For 100 x sum(increases) / sum(words), in points.

    A plain bootstrap is too narrow when a few runaway clips hold much of the difference, since it can only redraw
    those that it saw. So each resample also meets, on average, one unseen clip as extreme as the worst seen,
    in each direction. Without outliers that adds a few words, and next to nothing to the width.
    """
    rng = np.random.default_rng(seed)
    change, total = _resampled_sums([increases, words], groups, rng)
    if len(set(groups)) < 2 or not total.any():
        return None
    worst = np.abs(increases).max(initial=1)  # a word at least: clips that all agree do not prove that the next will
    change += (rng.poisson(1, _DRAWS) - rng.poisson(1, _DRAWS)) * worst
    return _middle(100 * change[total > 0] / total[total > 0])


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
    factor = float(np.exp(_T[count - 1] * np.log(by_round[0] / by_round[1]).std(ddof=1) / sqrt(count)))
    return min(low, estimate / factor), max(high, estimate * factor)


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
    parts = [sums[:, rng.integers(count, size=(chunk, count))].sum(axis=2) for _ in range(_DRAWS // chunk)]
    return np.concatenate(parts, axis=1)


def _middle(draws: NDArray[np.float64]) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)
