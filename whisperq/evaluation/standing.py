"""Where each row stands in the choice: proven, likely, still open, or ruled out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from whisperq.evaluation.report import Report
from whisperq.scoring.proof import WorstCase, growth_to_prove, least_growth
from whisperq.scoring.rows import JudgedSlice, Row, Scoring
from whisperq.scoring.stretches import STRETCH_SECONDS
from whisperq.scoring.verdict import FASTER, shortfall
from whisperq.techniques.table import techniques_of


def same_run(row: Row, other: Row) -> bool:
    """The same weights with the same settings: any difference in time is noise."""
    keys = ("weights_digest", "runtime", "device", "scheme", "techniques")
    return row.weights_digest is not None and all(getattr(row, key) == getattr(other, key) for key in keys)


def speed_is_open(row: Row, report: Report) -> bool:
    """More timing could still show a gain."""
    unclear = row.speed in ("same", "not-measured") and (row.speedup_ci or (0, 2))[1] > FASTER
    return unclear and not same_run(row, report[str(row.baseline)])


def undecided(row: Row, report: Report) -> Literal["accuracy", "speed"] | None:
    """What more data would have to settle."""
    if row.current or row.verdict in ("baseline", "pays-off", "hurts-accuracy", "slower"):
        return None
    if row.verdict == "inconclusive" and row.accuracy == "unknown":
        return "accuracy"
    return "speed" if speed_is_open(row, report) else None


def suspect_slices(row: Row) -> list[JudgedSlice]:
    """Over their budgets by estimate, though not shown to be. A row's only slice is the whole again."""
    unsettled = [part for part in row.slices if part.accuracy == "unknown" and row.slices[1:]]
    return [part for part in unsettled if (part.error_delta or 0) > (part.budget or 0)]


def growth_needed(row: Row, scoring: Scoring) -> float:
    """The factor by which its audio must grow to prove its accuracy, if the estimate stands."""
    if row.error_delta is None or row.worst_case_points is None or row.seen_worst_case_points is None:
        return shortfall(row)
    if shortfall(row) > 1:  # its bound is that of the missing audio, and says nothing of its errors
        return max(shortfall(row), least_growth(row.scored_seconds / STRETCH_SECONDS, row.scored_words, scoring.budget))
    worst = WorstCase(row.worst_case_points, row.seen_worst_case_points, row.unseen_runaway_one_in)
    return max(shortfall(row), growth_to_prove(row.error_delta, worst, scoring.budget))


def loses_to_current(row: Row) -> bool:
    """It is slower than what the user runs today, and not more accurate either."""
    found = row.against_current
    slower = found and found.speedup_ci and found.speedup_ci[1] < 1
    return bool(found and slower and not (found.error_delta_ci and found.error_delta_ci[1] < 0))


def is_clearly_faster(row: Row, other: Row) -> bool:
    if not (row.total_speedup_ci and other.total_speedup_ci):
        return bool(row.total_speedup_ci)
    apart = row.total_speedup_ci[0] > other.total_speedup_ci[1]
    return apart and (row.total_speedup or 0) > FASTER * (other.total_speedup or 0)


def preferred(rows: Sequence[Row]) -> Row | None:
    """Of those that cannot be told from the fastest, the one that is closest to float."""
    tied = [row for row in rows if not any(is_clearly_faster(other, row) for other in rows)]
    measured = all(row.kl_millinats is not None for row in tied)

    def distance(row: Row) -> tuple[float, ...]:
        changes = sum(each.lossy for each in techniques_of(row)) + (row.scheme != "float")
        return (row.kl_millinats or 0) * measured, changes, -(row.size_bytes or 0), -(row.total_speedup or 0)

    return min(tied, key=distance, default=None)


@dataclass(frozen=True)
class Standings:
    """Of the rows at one load."""

    report: Report
    plain: Row
    proven: Row | None
    open: list[Row]  # neither proven nor ruled out, and clearly faster than the proven row

    @classmethod
    def of(cls, report: Report, plain: Row) -> "Standings":
        def gains(row: Row) -> bool:
            """One who asks for beam search has accepted its cost, so such a row need only beat float with it."""
            faster = (row.total_speedup or 0) > min(1, report[row.against].total_speedup or 1)
            return faster and all(each.is_worth_it(row) for each in techniques_of(row)) and not loses_to_current(row)

        rows = [row for row in report.beside(plain) if not (row.current or report.scoring.unusable) and gains(row)]
        proven = preferred([row for row in rows if row.verdict == "pays-off"])
        left = [row for row in rows if undecided(row, report) and (row.speed == "faster" or speed_is_open(row, report))]
        return cls(report, plain, proven, [row for row in left if not proven or is_clearly_faster(row, proven)])

    @classmethod
    def each(cls, report: Report) -> list["Standings"]:
        """The lightest load first."""
        return [cls.of(report, row) for row in report.variants if row.name == row.plain]

    @property
    def current(self) -> Row | None:
        return next((row for row in self.report.beside(self.plain) if row.current), None)

    @property
    def likely(self) -> Row | None:
        """By its estimates."""
        known = (row for row in self.open if row.error_delta is not None and (row.speedup or 0) > FASTER)
        return preferred([row for row in known if (row.error_delta or 0) <= self.report.scoring.budget])

    @property
    def suggested(self) -> Row | None:
        return self.proven or self.likely

    @property
    def worth_settling(self) -> Row | None:
        """One that is likely to hurt is that only where there is nothing else."""
        if self.suggested:
            return self.likely
        faster = (row for row in self.open if row.speed == "faster")
        return min(faster, key=lambda row: row.error_delta or 0, default=None)

    @property
    def shown(self) -> list[Row]:
        """The table: float, each model at its best settings, and what the user runs today."""
        rows, models = self.report.beside(self.plain), dict[object, list[Row]]()
        for row in (row for row in self.report.tested if row.plain == self.plain.name):
            models.setdefault((row.model, row.weights_digest, row.runtime, row.scheme), []).append(row)

        def best(own: list[Row]) -> Row:
            def rank(row: Row) -> tuple[object, ...]:
                sound = row.accuracy != "hurts" and (row.error_delta or 0) <= self.report.scoring.budget
                return row is self.suggested, row.scored_clips, row.verdict == "pays-off", sound, row.total_speedup or 0

            return max(own, key=rank)

        chosen = [*map(best, models.values()), *filter(None, [self.suggested, self.current])]
        names = {self.plain.name, *(name for row in chosen for name in (row.name, row.against))}
        return [row for row in rows if row.name in names]
