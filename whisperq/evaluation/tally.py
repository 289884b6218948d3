"""From the lines of `clips.jsonl` to the figures of a report. Nothing here runs a model, or gives a verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from whisperq.decoding.teacher_forcing import Divergence
from whisperq.evaluation.notes import kernel_notes, notes_for, transcript_notes
from whisperq.evaluation.report import Data, Report
from whisperq.evaluation.standing import could_be_picked, distinct_rows, on_top_reference
from whisperq.scoring import numbers
from whisperq.scoring.accuracy import Comparison, Scorer
from whisperq.scoring.proof import Allowance, share_of_risk
from whisperq.scoring.references import blanks_with_speech, fit_of, without_references
from whisperq.scoring.rows import Line, Row
from whisperq.scoring.slices import by_language, by_length, slices_to_judge
from whisperq.scoring.terms import Terms
from whisperq.scoring.text.words import normalizer_name
from whisperq.scoring.timing import speedup, summarize_timing
from whisperq.scoring.verdict import Scoring, default_budget
from whisperq.techniques.table import techniques_of


def score_run(
    unscored: Sequence[Row],
    lines: Sequence[Line],
    data: Data,
    environment: dict[str, Any],
    seed: int,
    terms: Terms | None = None,
    looks: Sequence[int] = (),
) -> Report:
    """The first row is the plain float baseline. `looks` are the numbers of clips at which the run could have ended."""
    tally = _Tally(unscored, lines, seed, terms)
    rows = _with_believable_floors(tally.with_worst_cases(list(map(tally.scored, unscored)), looks))
    whole = tally.against_baseline[rows[0].name]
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
        seconds = round(sum(pair.after.seconds for pair in whole.pairs), 2)
        data = replace(data, clips=len(whole.pairs), seconds=seconds, more=True)
    return Report(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        environment=environment,
        data=data,
        scoring=scoring,
        notes=(*transcript_notes(whole, fit), *notes_for(data, scoring, rows, lines), *kernel_notes(rows, environment)),
        variants=rows,
        lines=tuple(lines),
    )


class _Tally:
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
        self.against_baseline = {row.name: self._compare(rows[0], row) for row in rows}

    def _compare(self, before: Row, after: Row, direct: bool = False) -> Comparison:
        return self._scorer.compare(self._lines[before.name], self._lines[after.name], direct)

    def scored(self, row: Row) -> Row:
        lines, own, whole = self._lines, self._lines[row.name], self.against_baseline[row.name]
        baseline = next(other for other in self._rows if other.name == (row.baseline or row.name))
        gain, gain_ci = speedup(lines[baseline.name], own, self._seed)
        total, total_ci = speedup(lines[row.plain], own, self._seed)
        ours, theirs = row.compared_bytes, baseline.compared_bytes
        parts = (Divergence(line.forced_tokens or 0, line.kl_nats or 0, line.agreeing_tokens or 0) for line in own)
        forced = sum(parts, Divergence())
        own_float = next(other for other in self._rows if (other.runtime, other.plain) == (row.runtime, row.plain))
        if own_float.name not in (row.name, row.plain) and not own_float.candidate and not row.current:
            apart = self._compare(own_float, row)
            row = replace(row, runtime_error_delta=apart.delta, runtime_error_delta_ci=apart.interval())
        if not row.current and (reference := on_top_reference(row, self._rows)):
            apart = self._compare(reference, row)
            row = replace(row, on_top_error_delta=apart.delta, on_top_error_delta_ci=apart.interval())
        for technique in techniques_of(row):
            row = replace(row, **technique.measure(row, lines, self._seed))
        degraded = self._scorer.compare(self._degraded[self._rows[0].name], self._degraded[row.name])
        return replace(
            row,
            **summarize_timing(own),
            metric=self.against_baseline[self._rows[0].name].metric,
            scored_clips=len(whole.pairs),
            scored_words=whole.words,
            clips_to_transcribe=whole.clips_to_transcribe,
            error_rate=whole.error_rate,
            error_delta=whole.delta,
            error_delta_ci=whole.interval(),
            breakage_ci=whole.breakage,
            kl_millinats=forced.millinats if forced.tokens else None,
            top1_agreement=forced.agreement if forced.tokens else None,
            forced_tokens=forced.tokens or None,
            by_language=by_language(whole),
            by_length=by_length(whole),
            slices=slices_to_judge(whole, degraded),
            terms=whole.recall(self._terms.recalled) if self._terms else None,
            numbers=whole.recall(numbers.recalled),
            failures=whole.failures,
            worst_clips=whole.worst_clips,
            speedup=gain,
            speedup_ci=gain_ci,
            total_speedup=total,
            total_speedup_ci=total_ci,
            size_ratio=ours / theirs if ours and theirs else None,
        )

    def with_worst_cases(self, rows: Sequence[Row], looks: Sequence[int]) -> list[Row]:
        """These wait for the speeds, which say how many rows there were to pick from."""
        rivals = list(filter(could_be_picked, rows))
        ran_away = any(self.against_baseline[row.name].runaways.any() for row in rivals)

        def allowing(comparison: Comparison) -> Allowance:
            return Allowance(max(1, distinct_rows(rivals)), share_of_risk(len(comparison.pairs), looks), ran_away)

        def completed(row: Row) -> Row:
            whole = self.against_baseline[row.name]
            if row.baseline and (worst := whole.worst_case(allowing(whole))):
                seen, one_in = worst.seen_points, worst.unseen_one_in
                row = replace(
                    row, worst_case_points=worst.points, seen_worst_case_points=seen, unseen_runaway_one_in=one_in
                )
            current = next((other for other in rows if other.current and other.plain == row.plain), None)
            if current is None or row.current:
                return row
            against = self._compare(current, row, direct=True)
            gain, gain_ci = speedup(self._lines[current.name], self._lines[row.name], self._seed)
            worst = against.worst_case(allowing(against))
            return replace(
                row,
                current_clips=len(against.pairs),
                current_speedup=gain,
                current_speedup_ci=gain_ci,
                current_error_delta=against.delta,
                current_error_delta_ci=against.interval(),
                current_worst_case_points=worst.points if worst else None,
            )

        return list(map(completed, rows))


def _with_believable_floors(rows: Sequence[Row]) -> tuple[Row, ...]:
    """A CPU's peak rates are measured. A row that beats its floor shows that they came out too low, for every row."""
    on_cpu = [row for row in rows if row.device == "cpu"]
    if not any(row.latency_ms and row.latency_ms.mean < (row.estimated_floor_ms or 0) for row in on_cpu):
        return tuple(rows)
    return tuple(replace(row, estimated_floor_ms=None) if row.device == "cpu" else row for row in rows)
