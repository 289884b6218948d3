"""How often a `proven` is wrong, and how many clips a right one takes, in seeded simulations with a known truth.

    python -m benchmarks.decisions

Each table also has the bootstrap rule: a row is taken as soon as the upper end of its own 95% bootstrap interval,
with a worst clip added to every resample, is within the budget. The target is at most 5% of wrong proofs.
"""

import argparse
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from whisperq.reporting.markdown import table
from whisperq.scoring.intervals import Interval, choose_groups, error_interval
from whisperq.scoring.proof import Allowance, in_order, looks, share_of_risk, worst_case
from whisperq.scoring.verdict import MIN_WORDS
from whisperq.system.tables import Table

Counts = NDArray[np.int64]
_MEAN_WORDS = 22
_SPREAD = 0.5  # of the logarithm of a speaker's difficulty


@dataclass(frozen=True)
class Run:
    increases: Counts  # [rows, clips]
    runaway: NDArray[np.bool_]  # [rows, clips]
    words: Counts
    speakers: Counts

    def first(self, clips: int) -> "Run":
        return Run(self.increases[:, :clips], self.runaway[:, :clips], self.words[:clips], self.speakers[:clips])

    @property
    def groups(self) -> Sequence[Hashable]:
        return choose_groups(("speakers", self.speakers.tolist()), ("clips", range(len(self.words))))[1]


@dataclass(frozen=True)
class World:
    """Rows that all have the same true loss."""

    loss: float  # points, besides runaways
    budget: float
    rows: int = 6
    clips: int = 320
    speakers: int = 40
    runaways: float = 0  # a clip
    runaway_words: int = 30  # on average
    changed: float = 0.006  # of the words get better, and as many get worse, besides the loss
    in_turn: bool = False  # a speaker's clips are the stretches of one recording

    @property
    def truth(self) -> float:
        return self.loss + 100 * self.runaways * self.runaway_words / _MEAN_WORDS

    def draw(self, rng: np.random.Generator) -> Run:
        who, size = np.arange(self.clips) % self.speakers, (self.rows, self.clips)
        who = np.sort(who) if self.in_turn else who
        words = rng.integers(5, 40, self.clips)
        difficulty = rng.lognormal(-(_SPREAD**2) / 2, _SPREAD, self.speakers)[who]

        def errors(rate: float) -> Counts:
            """A slip takes two words on average, and now and then a phrase."""
            slips = rng.poisson(words * difficulty * rate / 2, size)
            return np.asarray(slips + rng.negative_binomial(np.maximum(slips, 1), 0.5) * (slips > 0))

        runaway = rng.random(size) < self.runaways * difficulty
        cost = rng.integers(self.runaway_words // 2, 3 * self.runaway_words // 2 + 1, size)
        return Run(errors(self.changed + self.loss / 100) - errors(self.changed) + runaway * cost, runaway, words, who)


def bootstrap_interval(increases: Counts, words: Counts, groups: Sequence[Hashable], draws: int = 1000) -> Interval:
    rng, index = np.random.default_rng(0), np.unique(np.asarray(groups), return_inverse=True)[1]
    picks = rng.integers(index.max() + 1, size=(draws, index.max() + 1))
    change, total = (np.bincount(index, column)[picks].sum(axis=1) for column in (increases, words))
    change += (rng.poisson(1, draws) - rng.poisson(1, draws)) * np.abs(increases).max(initial=1)
    low, high = np.quantile(100 * change / total, [0.025, 0.975])
    return float(low), float(high)


def by_proof(run: Run, budget: float, planned: Sequence[int]) -> bool:
    allowance = Allowance(len(run.increases), share_of_risk(len(run.words), planned), bool(run.runaway.any()))
    rows = zip(run.increases, run.runaway, strict=True)
    found = (worst_case(own, run.words, runaway, [run.speakers.tolist()], allowance) for own, runaway in rows)
    return any(worst and worst.points <= budget for worst in found)


def in_a_fixed_order(run: Run, budget: float, planned: Sequence[int]) -> bool:
    """As `compare` tests its rows. With no order to be found among them, it is as good as a random one."""
    allowance = Allowance(share=share_of_risk(len(run.words), planned))
    rows = zip(run.increases[:2], run.runaway[:2], strict=True)  # any later one is proven only with these
    found = (worst_case(own, run.words, runaway, [run.speakers.tolist()], allowance) for own, runaway in rows)
    return min(in_order([worst.points if worst else np.inf for worst in found])) <= budget


def by_bootstrap(run: Run, budget: float, planned: Sequence[int]) -> bool:
    return any(bootstrap_interval(own, run.words, run.groups)[1] <= budget for own in run.increases)


Rule = Callable[[Run, float, Sequence[int]], bool]


def clips_at_proof(world: World, rule: Rule, stopping: bool, trials: int) -> list[float]:
    """For each trial; infinite where nothing was proven. Every row is tried at every look, which is the worst case."""
    rng, planned = np.random.default_rng(0), looks(world.clips) if stopping else (world.clips,)

    def first_proof(run: Run) -> float:
        enough = (run.first(clips) for clips in planned if run.words[:clips].sum() >= MIN_WORDS)
        return next((len(part.words) for part in enough if rule(part, world.budget, planned)), np.inf)

    return [first_proof(world.draw(rng)) for _ in range(trials)]


def share_proven(world: World, rule: Rule, stopping: bool, trials: int) -> float:
    return float(np.isfinite(clips_at_proof(world, rule, stopping, trials)).mean())


_AT_BUDGET, _RUNAWAYS = World(0.5, 0.5), World(0, 0.5, runaways=0.01)
WRONG = {
    "one row at the budget": replace(_AT_BUDGET, rows=1),
    "six rows at the budget": _AT_BUDGET,
    "the same, 2,000 clips": replace(_AT_BUDGET, clips=2000, speakers=100),
    "the same, 10 speakers": replace(_AT_BUDGET, clips=1000, speakers=10),
    "the same, few changed words": replace(_AT_BUDGET, changed=0.001),
    "24 calls of 2 minutes, at a budget of 1.5": World(1.5, 1.5, clips=360, speakers=24, in_turn=True),
    "6 calls of 8 minutes": World(1.5, 1.5, clips=360, speakers=6, in_turn=True),
    "one row, runaways in 1 of 100": replace(_RUNAWAYS, rows=1),
    "the same, no other changes": replace(_RUNAWAYS, rows=1, changed=0),
    "six rows, runaways in 1 of 100": _RUNAWAYS,
    "the same, 100 clips": replace(_RUNAWAYS, clips=100),
    "the same, 2,000 clips, at the budget": replace(_RUNAWAYS, clips=2000, speakers=100, budget=_RUNAWAYS.truth),
    "runaways in 1 of 30, 100 clips, at the budget": World(0, 4.54, rows=1, clips=100, runaways=1 / 30),
}


def wrong_proofs(trials: int) -> Table:
    ways = [(rule, stopping) for rule in (in_a_fixed_order, by_proof) for stopping in (False, True)]
    ways.append((by_bootstrap, True))
    rows = [
        [name, *(f"{100 * share_proven(world, *way, trials):.1f}" for way in ways)] for name, world in WRONG.items()
    ]
    return Table(["wrong proofs, % of runs", "in order", "stopping", "risk shared", "stopping", "bootstrap"], rows)


def clips_needed(trials: int) -> Table:
    """The least of a ladder of sizes at which half of the runs prove one good row. There are 8 clips a speaker."""
    sizes, rows = [round(48 * 1.15**step) for step in range(32)], []
    for loss, budget in ((0, 0.5), (0.2, 0.5), (0.2, 0.8), (0.2, 2), (0.2, 5)):

        def least(rule: Rule, world: World = World(loss, budget, rows=1)) -> str:
            sized = (replace(world, clips=clips, speakers=max(20, clips // 8)) for clips in sizes)
            return str(next(own.clips for own in sized if share_proven(own, rule, False, trials) >= 0.5))

        rules: list[Rule] = [in_a_fixed_order, partial(_among, 6)]
        rows.append([f"{loss:g}", f"{budget:g}", *map(least, rules)])
    return Table(["true loss", "budget", "first in the order", "sharing with five rows"], rows, ())


def _among(rows: int, run: Run, budget: float, planned: Sequence[int]) -> bool:
    worst = worst_case(run.increases[0], run.words, run.runaway[0], [run.speakers.tolist()], Allowance(rows))
    return worst is not None and worst.points <= budget


def coverage(trials: int) -> Table:
    worlds = {
        "320 clips": World(0.2, 0),
        "100 clips": World(0.2, 0, clips=100),
        "100 clips, few changed words": World(0.1, 0, clips=100, changed=0.001),
        "320 clips, runaways in 1 of 100": World(0.2, 0, runaways=0.01),
    }
    rows = []
    for name, world in worlds.items():
        cells = [name]
        for method in (error_interval, bootstrap_interval):
            rng = np.random.default_rng(0)
            runs = (replace(world, rows=1).draw(rng) for _ in range(trials))
            low, high = np.array([method(run.increases[0], run.words, run.groups) for run in runs]).T
            cells += [
                f"{100 * np.mean((low <= world.truth) & (world.truth <= high)):.1f}",
                f"{np.mean(high - low):.2f}",
            ]
        rows.append(cells)
    return Table(["95% intervals", "cover, %", "width", "bootstrap covers, %", "its width"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    for result in (coverage, wrong_proofs, clips_needed):
        print(table(result(trials)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
