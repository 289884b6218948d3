"""From the lines of `clips.jsonl` to the figures of a report. Nothing here runs a model, or gives a verdict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from whisperq.decoding.teacher_forcing import Divergence
from whisperq.decoding.techniques import LOSSY, ON_TOP, THINNING
from whisperq.evaluation.results import Data, Results
from whisperq.scoring import numbers
from whisperq.scoring.accuracy import Comparison, Scorer
from whisperq.scoring.proof import Allowance, in_order, share_of_risk
from whisperq.scoring.references import blanks_with_speech, fit_of, without_references
from whisperq.scoring.rows import Against, Line, Row, Scoring
from whisperq.scoring.slices import by_length, slices_to_judge
from whisperq.scoring.terms import Terms
from whisperq.scoring.text.words import normalizer_name
from whisperq.scoring.timing import speculation, speedup, summarize_timing
from whisperq.scoring.verdict import FASTER, default_budget


def score_run(
    unscored: Sequence[Row],
    lines: Sequence[Line],
    data: Data,
    environment: dict[str, Any],
    seed: int,
    terms: Terms | None = None,
    looks: Sequence[int] = (),
) -> Results:
    """The first row is the plain float baseline. `looks` are the numbers of clips at which the run could have ended."""
    unscored = [_with_accuracy_baseline(row, unscored) for row in unscored]
    scorer = _RunScorer(unscored, lines, seed, terms)
    rows = _with_believable_floors(scorer.with_worst_cases(list(map(scorer.scored, unscored)), looks))
    whole = scorer.judged[rows[0].name]
    fit, known = fit_of(whole), whole.transcribed
    scoring = Scoring(
        metric=whole.metric,
        clips=len(known.pairs),
        words=known.words,
        languages=whole.languages,
        resampled=whole.resampled[0],
        max_wer_increase=default_budget(None if fit.unusable else whole.least_baseline_rate),
        untranscribed_clips=len(whole.pairs) - len(known.pairs),
        unusable=fit.unusable,
        normalizer=normalizer_name(),
    )
    if len(whole.pairs) < data.clips:
        data = replace(data, clips=len(whole.pairs), seconds=round(whole.seconds, 2), more=True)
    return Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        environment=environment,
        data=data,
        scoring=scoring,
        variants=rows,
        lines=tuple(lines),
        misplaced=fit.misplaced,
    )


class _RunScorer:
    def __init__(self, rows: Sequence[Row], lines: Sequence[Line], seed: int, terms: Terms | None) -> None:
        self._rows, self._seed, self._terms = rows, seed, terms
        first, ordered = rows[0].name, sorted(lines, key=lambda line: line.clip)
        baseline = [line for line in ordered if line.variant == first]
        missing, scored = blanks_with_speech(baseline), {line.clip for line in baseline}
        self._lines: dict[str, list[Line]] = defaultdict(list)
        self._degraded: dict[str, list[Line]] = defaultdict(list)
        for line in without_references([line for line in ordered if line.clip in scored], missing):
            (self._degraded if line.condition else self._lines)[line.variant].append(line)
        self._scorer = Scorer([*self._lines[first], *self._degraded[first]])
        self.judged = {row.name: self._compare(row, self._lines) for row in rows}

    def _compare(self, row: Row, lines: Mapping[str, Sequence[Line]]) -> Comparison:
        """Against the lightest load's float, so that what batching changes is counted too."""
        before = row.accuracy_baseline or self._rows[0].name
        return self._scorer.compare(lines[before], lines[row.name], direct=bool(row.accuracy_baseline))

    def _against(self, other: Row | None, row: Row) -> Against | None:
        if other is None or other.name == row.name or row.current:
            return None
        before, after = self._lines[other.name], self._lines[row.name]
        apart = self._scorer.compare(before, after, direct=other.current)
        return Against(other.name, len(apart.pairs), apart.delta, apart.interval(), *speedup(before, after, self._seed))

    def scored(self, row: Row) -> Row:
        lines, own, whole = self._lines, self._lines[row.name], self.judged[row.name]
        gain, gain_ci = speedup(lines[row.baseline or row.name], own, self._seed)
        total, total_ci = speedup(lines[row.plain], own, self._seed)
        if row.unpruned:
            factor, factor_ci = speedup(lines[row.unpruned], own, self._seed)
            row = replace(row, pruning_speedup=factor, pruning_speedup_ci=factor_ci)
        parts = (Divergence(line.forced_tokens or 0, line.kl_nats or 0, line.agreeing_tokens or 0) for line in own)
        if (forced := sum(parts, Divergence())).tokens:
            row = replace(
                row, kl_millinats=forced.millinats, top1_agreement=forced.agreement, forced_tokens=forced.tokens
            )
        beside = [other for other in self._rows if other.plain == row.plain]
        own_float = next(other for other in beside if other.runtime == row.runtime)
        if row.undrafted:
            row = replace(row, speculation=speculation(lines[row.undrafted], own, self._seed))
        if any(name in row.techniques for name in THINNING):
            row = replace(row, unfolded_again=sum(line.unfolded_windows > 0 for line in own))
        return replace(
            row,
            **summarize_timing(own),
            scored_clips=len(whole.pairs),
            scored_seconds=round(whole.seconds, 2),
            scored_words=whole.words,
            clips_to_transcribe=whole.clips_to_transcribe,
            error_rate=whole.error_rate,
            standard_error_rate=whole.standard_error_rate,
            error_delta=whole.delta,
            error_delta_ci=whole.interval(),
            breakage_ci=whole.breakage,
            against_current=self._against(next((other for other in beside if other.current), None), row),
            against_runtime=None if own_float.candidate or own_float is beside[0] else self._against(own_float, row),
            by_length=by_length(whole),
            slices=slices_to_judge(whole, self._compare(row, self._degraded)),
            terms=whole.recall(self._terms.recalled) if self._terms else None,
            numbers=whole.recall(numbers.recalled),
            failures=whole.failures,
            worst_clips=whole.worst_clips,
            speedup=gain,
            speedup_ci=gain_ci,
            total_speedup=total,
            total_speedup_ci=total_ci,
        )

    def with_worst_cases(self, rows: Sequence[Row], looks: Sequence[int]) -> list[Row]:
        """Rows in a fixed order share no risk. Otherwise those that are fast enough to be picked share it."""
        ordered = any(row.place for row in rows)
        fast = [
            row for row in rows if row.baseline and not row.current and row.speedup_ci and row.speedup_ci[0] > FASTER
        ]
        # Another batch size, or a lossless technique, writes the same text, and is no further chance to be lucky.
        rivals = {
            (row.weights_digest, row.runtime, row.scheme, *(name for name in LOSSY if name in row.techniques))
            for row in fast
        }
        shared = Allowance(max(1, len(rivals)), runaways=any(self.judged[row.name].runaways.any() for row in fast))

        def bounded(row: Row) -> Row:
            whole = self.judged[row.name]
            allowance = replace(Allowance() if ordered else shared, share=share_of_risk(len(whole.pairs), looks))
            if not (
                row.baseline and (row.place or row.current or not ordered) and (worst := whole.worst_case(allowance))
            ):
                return row
            seen, one_in = worst.seen_points, worst.unseen_one_in
            return replace(
                row, worst_case_points=worst.points, seen_worst_case_points=seen, unseen_runaway_one_in=one_in
            )

        found = {row.name: bounded(row) for row in rows}
        for plain in {row.plain for row in rows}:
            chain = [
                row for row in found.values() if row.plain == plain and row.place and row.worst_case_points is not None
            ]
            chain.sort(key=lambda row: row.place or 0)
            for row, limit in zip(chain, in_order([row.worst_case_points or 0 for row in chain]), strict=True):
                found[row.name] = replace(row, worst_case_points=limit)
        return list(found.values())


def _with_accuracy_baseline(row: Row, rows: Sequence[Row]) -> Row:
    """Float with only those of its techniques that go on top, so that what they gain cannot hide a loss."""
    wanted = {name: row.techniques[name] for name in ON_TOP if name in row.techniques}
    alike = (each for each in rows if each.baseline == each.plain == row.plain and not (each.candidate or each.current))
    found = next((each.name for each in alike if wanted and each.techniques == wanted), None)
    return row if row.current or found == row.name else replace(row, accuracy_baseline=found)


def _with_believable_floors(rows: Sequence[Row]) -> tuple[Row, ...]:
    """A CPU's peak rates are measured. A row that beats its floor shows that they came out too low, for every row."""
    on_cpu = [row for row in rows if row.device == "cpu"]
    if not any(row.latency_ms and row.latency_ms.mean < (row.estimated_floor_ms or 0) for row in on_cpu):
        return tuple(rows)
    return tuple(replace(row, estimated_floor_ms=None) if row.device == "cpu" else row for row in rows)
