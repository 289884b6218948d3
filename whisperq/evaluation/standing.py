"""Where each row stands in the choice: proven, likely, still open, or ruled out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from whisperq.scoring.proof import WorstCase, clips_to_prove
from whisperq.scoring.rows import JudgedSlice, Row
from whisperq.scoring.verdict import FASTER, MIN_CLIPS, MIN_WORDS, Scoring, Undecided
from whisperq.techniques.table import techniques_of


def same_run(row: Row, other: Row) -> bool:
    """The same weights with the same settings: any difference in time is noise."""
    keys = ("weights_digest", "runtime", "device", "scheme", "techniques")
    return row.weights_digest is not None and all(getattr(row, key) == getattr(other, key) for key in keys)


def could_be_picked(row: Row) -> bool:
    """By its speed alone, so that how many rows there were to pick from does not depend on their errors."""
    return bool(row.baseline and not row.current and row.speedup_ci and row.speedup_ci[0] > FASTER)


def distinct_rows(rows: Sequence[Row]) -> int:
    """Another batch size, or a lossless technique, writes the same text, and is no further chance to be lucky."""

    def what_writes(row: Row) -> tuple[object, ...]:
        lossy = (each.name for each in techniques_of(row) if each.lossy)
        return row.weights_digest, row.runtime, row.scheme, *lossy

    return len(set(map(what_writes, rows)))


def has_enough_text(row: Row) -> bool:
    return (row.scored_clips or 0) >= MIN_CLIPS and (row.scored_words or 0) >= MIN_WORDS


def accuracy_is_proven(row: Row, scoring: Scoring) -> bool:
    return row.accuracy == "holds" and row.worst_case_points is not None and row.worst_case_points <= scoring.budget


def holds_against_current(row: Row, scoring: Scoring) -> bool:
    worst, enough = row.current_worst_case_points, (row.current_clips or 0) >= MIN_CLIPS and has_enough_text(row)
    return worst is not None and worst <= scoring.budget and enough and not scoring.unusable


def hurts_against_current(row: Row, scoring: Scoring) -> bool:
    interval = row.current_error_delta_ci
    return bool(interval and interval[0] > scoring.budget and row.metric != "disagreement" and not scoring.unusable)


def speed_is_open(row: Row, baseline: Row) -> bool:
    """More timing could still show a gain."""
    return (
        row.speed in ("same", "not-measured") and not same_run(row, baseline) and (row.speedup_ci or (0, 2))[1] > FASTER
    )


def what_is_undecided(row: Row, baseline: Row, scoring: Scoring) -> Undecided | None:
    if row.current or row.verdict in ("hurts-accuracy", "slower"):
        return None
    if row.verdict == "inconclusive" and row.accuracy == "unknown":
        return "accuracy"
    if speed_is_open(row, baseline):
        return "speed"
    return "accuracy" if row.verdict == "pays-off" and not accuracy_is_proven(row, scoring) else None


def unsettled_slices(row: Row) -> list[JudgedSlice]:
    """The furthest over its budget first. A row's only slice is the whole again."""
    found = [part for part in row.slices if part.accuracy == "unknown" and row.slices[1:]]
    return sorted(found, key=lambda part: (part.budget or 0) - (part.error_delta or 0))


def suspect_slices(row: Row) -> list[JudgedSlice]:
    """Over their budgets by estimate, though not proven to be."""
    return [part for part in unsettled_slices(row) if (part.error_delta or 0) > (part.budget or 0)]


def clips_needed(row: Row, scoring: Scoring) -> float:
    """To prove its accuracy, if the estimate stands."""
    clips = row.scored_clips or 0
    least = max(MIN_CLIPS, clips * MIN_WORDS / max(row.scored_words or 0, 1))
    if row.error_delta is None or row.worst_case_points is None or row.seen_worst_case_points is None:
        return least
    worst = WorstCase(row.worst_case_points, row.seen_worst_case_points, row.unseen_runaway_one_in)
    return max(least, clips_to_prove(row.error_delta, worst, clips, scoring.budget))


@dataclass(frozen=True)
class Standings:
    """Of the judged rows at one batch size. Each list has the fastest first."""

    plain: Row
    current: Row | None
    paying: list[Row]  # by their own verdicts
    proven: Row | None
    open: list[Row]  # faster than the proven row by estimate, and not ruled out
    budget: float

    @classmethod
    def of(cls, rows: Sequence[Row], scoring: Scoring) -> "Standings":
        gains = [row for row in rows[1:] if _gains(row, rows) and not row.current]
        gains = [row for row in gains if all(technique.is_worth_it(row) for technique in techniques_of(row))]
        gains.sort(key=lambda row: -(row.total_speedup or 0))
        paying = [row for row in gains if row.verdict == "pays-off"]
        usable = [row for row in gains if not (loses_to_current(row) or scoring.unusable)]
        proven = next((row for row in usable if row.verdict == "pays-off" and not row.undecided), None)
        named = {row.name: row for row in rows}
        faster = usable[: usable.index(proven)] if proven else usable
        still = [row for row in faster if row.undecided and row.baseline]
        still = [row for row in still if row.speed == "faster" or speed_is_open(row, named[str(row.baseline)])]
        return cls(rows[0], next((row for row in rows if row.current), None), paying, proven, still, scoring.budget)

    def looks_good(self, row: Row) -> bool:
        """By its estimates."""
        known = row.error_delta is not None and row.worst_case_points is not None
        return known and (row.error_delta or 0) <= self.budget and (row.speedup or 0) > FASTER

    @property
    def likely(self) -> Row | None:
        return next(filter(self.looks_good, self.open), None)

    @property
    def suggested(self) -> Row | None:
        return self.proven or self.likely

    @property
    def runner_up(self) -> Row | None:
        """One that is likely to hurt is worth settling only where there is nothing else."""
        if self.suggested:
            return self.likely if self.proven else None
        return min(
            (row for row in self.open if row.speed == "faster"), key=lambda row: row.error_delta or 0, default=None
        )


def loses_to_current(row: Row) -> bool:
    """It is slower than what the user runs today, and not more accurate either."""
    slower = bool(row.current_speedup_ci and row.current_speedup_ci[1] < 1)
    return slower and not (row.current_error_delta_ci and row.current_error_delta_ci[1] < 0)


def on_top_of(row: Row) -> dict[str, bool | int | str]:
    return {each.name: row.techniques[each.name] for each in techniques_of(row) if each.on_top}


def on_top_reference(row: Row, rows: Iterable[Row]) -> Row | None:
    """Another row, which is plain float with only those of this row's techniques that go on top."""
    wanted = on_top_of(row)
    alike = (each for each in rows if each.baseline == each.plain == row.plain and not (each.candidate or each.current))
    found = next((each for each in alike if wanted and each.techniques == wanted), None)
    return found if found and found.name != row.name else None


def _gains(row: Row, rows: Sequence[Row]) -> bool:
    """One who asks for beam search has accepted its cost, so such a row need only beat float with beam search."""
    reference = on_top_reference(row, rows)
    return (row.total_speedup or 0) > min(1, (reference.total_speedup if reference else None) or 1)
