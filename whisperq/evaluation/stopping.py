"""`--until-decided`: scoring the rows that need more clips, from one look at the results to the next."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from whisperq.data.sampling import clips_across_speakers
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.report import Report, Stop
from whisperq.evaluation.runner import OutOfTimeError, Runner
from whisperq.evaluation.standing import (
    Standings,
    holds_against_current,
    hurts_against_current,
    speed_is_open,
    suspect_slices,
)
from whisperq.runtimes import Variant
from whisperq.scoring import proof
from whisperq.scoring.intervals import MAX_ROUNDS
from whisperq.scoring.rows import Row
from whisperq.system.progress import log


@dataclass(frozen=True)
class Stretch:
    """Some rows, on the clips from one look to the next."""

    rows: Sequence[str]
    look: int  # the place of the look that ends it
    timed: bool


def planned_looks(workload: Workload) -> tuple[int, ...]:
    """The first has a full call for every round."""
    heaviest = workload.loads[-1]
    return proof.looks(len(workload.data.clips), MAX_ROUNDS * (heaviest.concurrency or heaviest.batch_size))


def score_until_decided(
    variants: Sequence[Variant], runner: Runner, looks: Sequence[int], judged: Callable[[], Report], settle_all: bool
) -> Stop:
    """The results are looked at only between stretches. A resumed run first ends its own, and so goes the same way."""
    workload, journal = runner.workload, runner.journal
    clips = clips_across_speakers(workload.data.clips, workload.seed)
    rows = {variant.name + load.suffix: variant.name for variant in variants for load in workload.loads}
    stretch: Stretch | None = Stretch(**journal.stretch) if journal.stretch else Stretch(tuple(rows), 0, timed=True)
    while stretch:
        journal.stretch, names = asdict(stretch), {rows[name] for name in stretch.rows}
        taking = [variant for variant in variants if variant.name in names]
        first, last = (0, *looks)[stretch.look : stretch.look + 2]
        doing = "Timing and scoring" if stretch.timed else "Scoring"
        log.info("%s clips %d to %d: %s.", doing, first + 1, last, ", ".join(variant.name for variant in taking))
        try:
            runner.measure(taking, clips[first:last], first, stretch.timed)
        except OutOfTimeError:
            return "time"
        stretch = next_stretch(report := judged(), looks, settle_all)
    return "decided" if _is_decided(report, settle_all) else "data"


def next_stretch(report: Report, looks: Sequence[int], settle_all: bool) -> Stretch | None:
    """The choice comes first, so that a time limit cuts what matters least."""
    if report.scoring.unusable:
        return None
    standings = _standings(report)
    wanted = [row for own in standings for row in _pursued(own, looks[-1])]
    if settle_all:
        wanted += [row for row in report.tested if row.accuracy == "unknown" and _has_more(row, looks[-1])]
    wanted = wanted or [row for own in standings for row in _behind(own, report)]
    if not wanted:
        return None
    look = min(_next_look(row, looks) for row in wanted)
    rows = [row for row in wanted if _next_look(row, looks) == look]
    timing = [
        row for row in rows if row.timed_clips and not row.current and speed_is_open(row, report[str(row.baseline)])
    ]
    names = {report.variants[0].name, *(name for row in rows for name in (row.name, row.plain))}
    for row in timing:
        names |= {*row.references, *(other.name for other in report.beside(row) if other.current)}
    return Stretch(tuple(row.name for row in report.variants if row.name in names), look, bool(timing))


def _standings(report: Report) -> list[Standings]:
    return [Standings.of(report.beside(row), report.scoring) for row in report.variants if row.name == row.plain]


def _is_decided(report: Report, settle_all: bool) -> bool:
    settled = not (settle_all and any(row.accuracy == "unknown" for row in report.tested))
    return settled and not any(own.likely or (own.open and not own.proven) for own in _standings(report))


def _pursued(standings: Standings, clips: int) -> list[Row]:
    """The likely row, and any faster one that may yet recover. A slower row waits until these have failed."""
    proven = standings.proven
    if proven and suspect_slices(proven) and _has_more(proven, clips):  # stopping now could hide a slice that it hurts
        return [proven]
    if proven and not standings.likely:
        return []
    left = [row for row in standings.open if _has_more(row, clips)]
    leader = next((row for row in left if standings.looks_good(row)), None)
    if leader is None:
        return [] if proven else left
    return left[: left.index(leader) + 1]


def _behind(standings: Standings, report: Report) -> list[Row]:
    """The row of --current, while it lacks clips that could settle the suggested row's accuracy against it."""
    row, current = standings.suggested, standings.current
    if (
        not (row and current)
        or holds_against_current(row, report.scoring)
        or hurts_against_current(row, report.scoring)
    ):
        return []
    return [current] if _has_more(current, row.scored_clips or 0) else []


def _has_more(row: Row, clips: int) -> bool:
    return (row.scored_clips or 0) < clips


def _next_look(row: Row, looks: Sequence[int]) -> int:
    return next(place for place, clips in enumerate(looks) if _has_more(row, clips))
