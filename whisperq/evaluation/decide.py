"""The verdicts, and where each row stands in the choice. They need only the rows, so a run can be judged again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Literal, Self, TypeVar

from whisperq.decoding.techniques import LOSSY
from whisperq.evaluation.results import Results
from whisperq.options import Budget
from whisperq.scoring.error_counts import distance
from whisperq.scoring.proof import STRETCH_SECONDS, WorstCase, growth_to_prove, least_growth
from whisperq.scoring.references import blanks_with_speech
from whisperq.scoring.rows import JudgedSlice, Line, Row, Scoring
from whisperq.scoring.slices import judge_slice
from whisperq.scoring.verdict import FASTER, decide, judge_accuracy, judge_speed, shortfall

_R = TypeVar("_R", bound=Results)


def same_run(row: Row, other: Row) -> bool:
    """The same weights with the same settings: any difference in time is noise."""
    keys = ("weights_digest", "runtime", "device", "scheme", "techniques")
    return row.weights_digest is not None and all(getattr(row, key) == getattr(other, key) for key in keys)


def speed_is_open(row: Row, results: Results) -> bool:
    """More timing could still show a gain."""
    unclear = row.speed in ("same", "not-measured") and (row.speedup_ci or (0, 2))[1] > FASTER
    return unclear and not same_run(row, results[str(row.baseline)])


def undecided(row: Row, results: Results) -> Literal["accuracy", "speed"] | None:
    """What more data would have to settle."""
    if row.current or row.verdict in ("baseline", "pays-off", "hurts-accuracy", "slower"):
        return None
    if row.verdict == "inconclusive" and row.accuracy == "unknown":
        return "accuracy"
    return "speed" if speed_is_open(row, results) else None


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
        changes = sum(name in LOSSY for name in row.techniques) + (row.scheme != "float")
        return (row.kl_millinats or 0) * measured, changes, -(row.size_bytes or 0), -(row.total_speedup or 0)

    return min(tied, key=distance, default=None)


@dataclass(frozen=True)
class Ranking(Generic[_R]):
    """Of the rows at one load."""

    results: _R
    plain: Row
    proven: Row | None
    open: list[Row]  # neither proven nor ruled out, and clearly faster than the proven row

    @classmethod
    def of(cls, results: _R, plain: Row) -> Self:
        def gains(row: Row) -> bool:
            """One who asks for beam search has accepted its cost, so such a row need only beat float with it."""
            faster = (row.total_speedup or 0) > min(1, results[row.against].total_speedup or 1)
            draft_gains = not row.speculation or row.speculation.speed == "faster"  # it takes memory, so it has to
            return faster and draft_gains and not loses_to_current(row)

        rows = [row for row in results.beside(plain) if not (row.current or results.scoring.unusable) and gains(row)]
        proven = preferred([row for row in rows if row.verdict == "pays-off"])
        left = [
            row for row in rows if undecided(row, results) and (row.speed == "faster" or speed_is_open(row, results))
        ]
        return cls(results, plain, proven, [row for row in left if not proven or is_clearly_faster(row, proven)])

    @classmethod
    def each(cls, results: _R) -> list[Self]:
        """The lightest load first."""
        return [cls.of(results, row) for row in results.variants if row.name == row.plain]

    @property
    def current(self) -> Row | None:
        return next((row for row in self.results.beside(self.plain) if row.current), None)

    @property
    def likely(self) -> Row | None:
        """By its estimates."""
        known = (row for row in self.open if row.error_delta is not None and (row.speedup or 0) > FASTER)
        return preferred([row for row in known if (row.error_delta or 0) <= self.results.scoring.budget])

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
        rows, models = self.results.beside(self.plain), dict[object, list[Row]]()
        for row in (row for row in self.results.tested if row.plain == self.plain.name):
            models.setdefault((row.model, row.weights_digest, row.runtime, row.scheme), []).append(row)

        def best(own: list[Row]) -> Row:
            def rank(row: Row) -> tuple[object, ...]:
                sound = row.accuracy != "hurts" and (row.error_delta or 0) <= self.results.scoring.budget
                return row is self.suggested, row.scored_clips, row.verdict == "pays-off", sound, row.total_speedup or 0

            return max(own, key=rank)

        chosen = [*map(best, models.values()), *filter(None, [self.suggested, self.current])]
        names = {self.plain.name, *(name for row in chosen for name in (row.name, row.against))}
        return [row for row in rows if row.name in names]


def give_verdicts(results: _R, budget: Budget, price: float | None = None) -> _R:
    """`price` is for an hour. It and the budgets replace their own where they are given."""
    scoring = replace(results.scoring, **{name: value for name, value in vars(budget).items() if value is not None})
    scoring = replace(scoring, budget_given=scoring.budget_given or budget.max_wer_increase is not None)
    results = replace(results, scoring=scoring, price_per_hour=price or results.price_per_hour)
    return replace(results, variants=tuple(_with_verdict(row, results) for row in results.variants))


def _with_verdict(row: Row, results: Results) -> Row:
    if row.baseline is None or (any(each.place for each in results.variants) and not (row.place or row.current)):
        return row  # it is there to be measured against
    row = replace(row, slices=tuple(judge_slice(part, results.scoring) for part in row.slices))
    accuracy, speed = judge_accuracy(row, results.scoring), judge_speed(row.speedup_ci)
    if speed != "not-measured" and same_run(row, results[str(row.baseline)]):
        speed = "same"  # one interval in twenty misses, and this one we can know
    return replace(row, accuracy=accuracy, speed=speed, verdict=decide(accuracy, speed, results.size_ratio(row)))


def worth_transcribing(results: Results) -> list[tuple[str, dict[str, str]]]:
    """(clip, what was heard in it) for the clips whose texts differ.

    A transcript removes as much doubt as the texts differ. So first come the clips that differ most in the row that
    is waiting to be settled, and then those of the other rows.
    """
    ranking, lines = Ranking.each(results)[0], defaultdict[str, dict[str, Line]](dict)
    for line in results.lines:
        if not line.condition:
            lines[line.clip][line.variant] = line
    plain = results.variants[0].name
    waiting = row.name if (row := ranking.worth_settling or ranking.suggested) else None
    blank = blanks_with_speech([own[plain] for own in lines.values() if plain in own])
    ranked = []
    for clip, own in lines.items():
        if (base := own.get(plain)) and (base.reference is None or clip in blank):
            language = base.given_language or base.language
            changes = {name: distance(base.text, own[name].text, language) for name in sorted(own)}
            other = max(changes, key=lambda name: (name == waiting and changes[name] > 0, changes[name]))
            if changes[other]:
                heard = {"the baseline heard": base.text, "another row heard": own[other].text, "that row": other}
                ranked.append((-changes.get(waiting or other, 0), -changes[other], clip, heard))
    return [(clip, heard) for *_, clip, heard in sorted(ranked, key=lambda item: item[:3])]
