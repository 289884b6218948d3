"""Scoring until it is decided, from one look at the results to the next."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate

from whisperq.data.sampling import clips_across_speakers
from whisperq.evaluation.decide import Ranking, speed_is_open, suspect_slices
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.results import Results, Stop
from whisperq.evaluation.runner import OutOfTimeError, Runner
from whisperq.runtimes import Variant
from whisperq.scoring import proof
from whisperq.scoring.intervals import MAX_ROUNDS
from whisperq.scoring.proof import stretches_in
from whisperq.scoring.rows import Row


@dataclass(frozen=True)
class Leg:
    """Some rows, on the clips from one look to the next."""

    rows: Sequence[str]
    look: int  # the place of the look that ends it
    timed: bool


def planned_looks(workload: Workload) -> tuple[int, ...]:
    """Numbers of clips, which hold the planned amounts of audio. The first has a full call for every round."""
    clips, heaviest = clips_across_speakers(workload.data.clips, workload.seed), workload.loads[-1]
    sums = list(accumulate(stretches_in(clip.seconds) for clip in clips))
    least = min(len(clips), MAX_ROUNDS * (heaviest.concurrency or heaviest.batch_size))
    return tuple(sorted({max(least, bisect_left(sums, size) + 1) for size in proof.looks(sums[-1])}))


def score_until_decided(
    variants: Sequence[Variant], runner: Runner, looks: Sequence[int], judged: Callable[[], Results], settle_all: bool
) -> Stop:
    """The results are looked at only between legs. A resumed run first ends its own, and so goes the same way."""
    workload, journal = runner.workload, runner.journal
    clips = clips_across_speakers(workload.data.clips, workload.seed)
    rows = {variant.name + load.suffix: variant.name for variant in variants for load in workload.loads}
    leg = Leg(**journal.leg) if journal.leg else Leg(tuple(rows), 0, timed=True)
    while True:
        journal.leg, names = asdict(leg), {rows[name] for name in leg.rows}
        first, last = (0, *looks)[leg.look : leg.look + 2]
        try:
            runner.measure([each for each in variants if each.name in names], clips[first:last], first, leg.timed)
        except OutOfTimeError:
            return "time"
        if not (wanted := _unsettled(results := judged(), settle_all)):
            return "decided"
        if not looks[leg.look + 1 :]:
            return "data"
        leg = _next_leg(results, wanted, leg.look + 1)


def _unsettled(results: Results, settle_all: bool) -> list[Row]:
    wanted = [
        row for row in results.tested if row.accuracy == "unknown" and settle_all and not results.scoring.unusable
    ]
    for own in Ranking.each(results):
        wanted += own.open if own.likely or not own.proven else []
        if own.proven and suspect_slices(own.proven):  # stopping now could hide a slice that it hurts
            wanted.append(own.proven)
    return [row for row in wanted if row.scored_clips == results.variants[0].scored_clips]


def _next_leg(results: Results, wanted: Sequence[Row], look: int) -> Leg:
    """The table's rows all go on, so that their error rates are of the same clips. Any other that stops stays out."""
    shown = [row for own in Ranking.each(results) for row in own.shown]
    timing = [row for row in wanted if row.timed_clips and speed_is_open(row, results)]
    names = {name for row in (*shown, *wanted) for name in (row.name, row.against)}
    names |= {name for row in timing for name in row.references}
    return Leg(tuple(row.name for row in results.variants if row.name in names), look, bool(timing))
