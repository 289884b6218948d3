"""The most that a row could lose, allowing for what a 95% interval leaves out.

That is: the row was picked as the best of several, the run may have stopped because it looked good, and a rare
runaway may not be in the sample. `python -m benchmarks.decisions` measures how often the result is wrong.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import hypot, inf, log

import numpy as np
from numpy.typing import NDArray

from whisperq.scoring.intervals import upper_limit
from whisperq.scoring.text.alignment import align
from whisperq.scoring.text.words import words_of

RISK = 0.044  # of a wrong proof; the rest of 5% is for the approximations
_LIMITS_RISK = 0.035  # lower, since the limits rest on more approximations than a count of runaways does
RAREST_RUNAWAY = 100  # one stretch in this many; of rarer ones, a proof only says that they could have gone unseen
RUNAWAY_WORDS = 30  # about what a loop writes before the repetition guard stops it
FEWEST_GROUPS = 5  # fewer speakers or recordings say next to nothing about others

_FIRST_LOOK = 40  # stretches
_LAST_SHARE = 0.75
_AFTER_NONE = 0.2  # of the risk is left for counting runaways, where the run could have stopped on seeing none
STRETCH_SECONDS = 8  # about a sentence


@dataclass(frozen=True)
class Allowance:
    """What one row's limit has to allow for."""

    rows: int = 1  # that could have been picked, unless they are tested in a fixed order
    share: float = 1  # of the risk, for this look at the data
    runaways: bool = False  # one of those rows had a runaway that the baseline did not

    @property
    def tail(self) -> float:
        return _LIMITS_RISK / self.rows * self.share

    @property
    def missed_runaways(self) -> float:
        """How many a sample could be expected to hold, and yet hold none.

        That no row had any is a single event, however many rows and looks there were. After that, each row counts.
        """
        return -log(RISK / 2 / self.rows if self.runaways else RISK)


@dataclass(frozen=True)
class WorstCase:
    points: float
    seen_points: float  # with no allowance for runaways that were not seen
    unseen_one_in: float | None  # a runaway rarer than 1 in this many stretches could be missing; None if it had one


def worst_case(
    increases: NDArray[np.int64],
    words: NDArray[np.int64],
    runaway: NDArray[np.bool_],
    groupings: Sequence[Sequence[Hashable]],
    allowance: Allowance,
) -> WorstCase | None:
    """`groupings` are ways in which clips depend on each other. The one that gives the widest limit counts."""
    from scipy.special import gammainccinv

    ways = [*(groups for groups in groupings if len(set(groups)) >= FEWEST_GROUPS), range(len(words))]

    def limit(values: NDArray[np.int64]) -> float:
        found = (upper_limit(values, words, way, allowance.tail, wary=True) for way in ways)
        return max(inf if own is None else own for own in found)

    if (seen := limit(increases)) == inf:
        return None
    to_points, costs = 100 / words.sum(), increases[runaway]
    estimate = float(to_points * increases.sum())
    if not costs.size:
        return with_unseen_runaways(estimate, seen, len(words), int(words.sum()), allowance)
    # Fay and Feuer's limit for a weighted count: those that were seen, and one more that is as costly as any.
    costs = np.append(costs, max(RUNAWAY_WORDS, costs.max()))
    mean, variance = costs.sum(), (costs**2).sum()
    tail = allowance.tail * (_AFTER_NONE if allowance.share < 1 else 1)
    runaways = to_points * (variance / mean * gammainccinv(mean**2 / variance, tail) - costs[:-1].sum())
    steady = limit(increases * ~runaway) - to_points * increases[~runaway].sum()
    return WorstCase(points := max(seen, estimate + hypot(steady, runaways)), points, None)


def with_unseen_runaways(estimate: float, limit: float, stretches: int, words: int, allowance: Allowance) -> WorstCase:
    """For a row that had none. The two reaches are independent, so they add as variances do."""
    one_in = stretches / allowance.missed_runaways
    unseen = 100 * allowance.missed_runaways * RUNAWAY_WORDS / words if one_in < RAREST_RUNAWAY else 0
    return WorstCase(estimate + hypot(limit - estimate, unseen), limit, one_in)


def growth_to_prove(estimate: float, worst: WorstCase, budget: float) -> float:
    """Of the audio, if the estimate stands. The seen reach shrinks with its root, and the unseen with it."""
    if (room := budget - estimate) <= 0:
        return inf
    seen = ((worst.seen_points - estimate) / room) ** 2
    unseen = max(0.0, ((worst.points - estimate) / room) ** 2 - seen)
    both = (seen + (seen**2 + 4 * unseen) ** 0.5) / 2  # solves seen / x + unseen / x^2 = 1
    return min(both, max(seen, RAREST_RUNAWAY / worst.unseen_one_in) if worst.unseen_one_in else inf)


def in_order(limits: Sequence[float]) -> list[float]:
    """For rows whose order was fixed beforehand. None is proven unless all before it are, so they share no risk."""
    return list(accumulate(limits, max))


def stretches_to_rule_out_runaways() -> int:
    return int(RAREST_RUNAWAY * Allowance().missed_runaways) + 1


def least_growth(stretches: float, words: float, budget: float) -> float:
    """Of this much audio, for the soonest proof of a row that writes what the baseline does."""
    by_budget = 100 * Allowance().missed_runaways * RUNAWAY_WORDS / max(words, 1) / max(budget, 1e-9)
    return min(stretches_to_rule_out_runaways() / max(stretches, 1e-9), by_budget)


def looks(stretches: int) -> tuple[int, ...]:
    """The numbers of stretches at which a run may stop. They depend on no result, and the last is all of them."""
    rules_out_runaways = stretches_to_rule_out_runaways()
    found, size = [], _FIRST_LOOK
    while 1.2 * size <= stretches:
        found.append(size)
        size = round(size * (2 if size < rules_out_runaways else 1.5))
        size = rules_out_runaways if found[-1] < rules_out_runaways < 1.2 * size else size
    return (*found, stretches)


def share_of_risk(clips: int, planned: Sequence[int]) -> float:
    """Each look holds the clips of those before it, so their errors overlap, and the shares may add to over one."""
    if not planned[1:] and clips >= max(planned, default=0):
        return 1
    return _LAST_SHARE if clips >= planned[-1] else 1 / (len(planned) + 1)


def stretches_in(seconds: float) -> int:
    """Evidence is counted in audio, and not in files."""
    return max(1, round(seconds / STRETCH_SECONDS))


def evenly(total: int, parts: int) -> list[int]:
    return [(part + 1) * total // parts - part * total // parts for part in range(parts)]


@lru_cache(maxsize=1 << 15)
def errors_along(reference: str, hypothesis: str, language: str | None, parts: int) -> tuple[int, ...]:
    """In each of so many equal parts of the reference."""
    expected, errors, place = words_of(reference, language), [0] * parts, 0
    for step in align(expected, words_of(hypothesis, language), language):
        errors[min(parts - 1, place * parts // max(1, len(expected)))] += step.wrong
        place += len(step.expected)
    return tuple(errors)
