"""From the lines of `clips.jsonl` to a report. Nothing here runs a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from whisperq.decoding.teacher_forcing import Divergence
from whisperq.evaluation.notes import notes_for
from whisperq.evaluation.reasons import explain, explain_baseline, recommend, same_run
from whisperq.evaluation.report import Data, Report
from whisperq.options import Budget
from whisperq.scoring.accuracy import Scorer
from whisperq.scoring.rows import Line, Row
from whisperq.scoring.slices import Slicer
from whisperq.scoring.timing import speedup, summarize_timing
from whisperq.scoring.verdict import Scoring, decide, default_budget, judge_accuracy, judge_speed
from whisperq.techniques.table import techniques_of


def score_run(
    unscored: Sequence[Row], lines: Sequence[Line], data: Data, environment: dict[str, Any], seed: int
) -> Report:
    """The first row is the plain float baseline."""
    by_row: dict[str, list[Line]] = defaultdict(list)
    for line in sorted(lines, key=lambda line: line.clip):
        by_row[line.variant].append(line)
    scorer = Scorer(by_row[unscored[0].name], seed)
    slicer = Slicer(by_row[unscored[0].name], seed, labelled=scorer.metric != "disagreement")
    named = {row.name: row for row in unscored}
    rows = _with_believable_floors([_scored(row, named, by_row, scorer, slicer, seed) for row in unscored])
    budget = default_budget(rows[0].error_rate)
    scoring = Scoring(scorer.metric, scorer.clips, scorer.words, scorer.languages, scorer.resampled, budget)
    return Report(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        environment=environment,
        data=data,
        scoring=scoring,
        notes=notes_for(data, scoring, rows, lines),
        variants=rows,
        lines=tuple(lines),
    )


def give_verdicts(report: Report, budget: Budget, price: float | None = None) -> Report:
    """Needs only the rows, so a saved report can be judged again, with another budget or price for an hour."""
    price = price or report.price_per_hour
    scoring = replace(report.scoring, **{name: value for name, value in vars(budget).items() if value is not None})
    rows = [_with_verdict(row, report, scoring, price) for row in report.variants]
    plains = dict.fromkeys(row.plain for row in rows)
    choices = tuple(recommend([row for row in rows if row.plain == plain], scoring) for plain in plains)
    text = "\n".join(f"At {choice.load}: {choice.text}" if choices[1:] else choice.text for choice in choices)
    report = replace(report, scoring=scoring, price_per_hour=price, variants=tuple(rows))
    return replace(report, recommendation=text, choices=choices)


def _with_believable_floors(rows: Sequence[Row]) -> tuple[Row, ...]:
    """A CPU's peak rates are measured. A row that beats its floor shows that they came out too low, for every row."""
    on_cpu = [row for row in rows if row.device == "cpu"]
    if not any(row.latency_ms and row.latency_ms.mean < (row.estimated_floor_ms or 0) for row in on_cpu):
        return tuple(rows)
    return tuple(replace(row, estimated_floor_ms=None) if row.device == "cpu" else row for row in rows)


def _scored(
    row: Row, rows: dict[str, Row], lines: dict[str, list[Line]], scorer: Scorer, slicer: Slicer, seed: int
) -> Row:
    name, score = row.name, scorer.score(lines[row.name])
    baseline = rows[row.baseline or name]
    gain, gain_ci = speedup(lines[baseline.name], lines[name], seed)
    total, total_ci = speedup(lines[row.plain], lines[name], seed)
    ours, theirs = row.compared_bytes, baseline.compared_bytes
    parts = (Divergence(line.forced_tokens or 0, line.kl_nats or 0, line.agreeing_tokens or 0) for line in lines[name])
    forced = sum(parts, Divergence())
    own_float = next(other for other in rows.values() if (other.runtime, other.plain) == (row.runtime, row.plain))
    apart = own_float.name not in (name, row.plain) and not own_float.candidate
    own_delta, own_ci = scorer.change(lines[own_float.name], lines[name]) if apart else (None, None)
    for technique in techniques_of(row):
        row = replace(row, **technique.measure(row, lines, seed))
    return replace(
        row,
        **summarize_timing(lines[name]),
        metric=scorer.metric,
        error_rate=score.error_rate,
        error_delta=score.delta,
        error_delta_ci=score.interval,
        runtime_error_delta=own_delta,
        runtime_error_delta_ci=own_ci,
        breakage_ci=score.breakage,
        kl_millinats=forced.millinats if forced.tokens else None,
        top1_agreement=forced.agreement if forced.tokens else None,
        forced_tokens=forced.tokens or None,
        by_language=slicer.by_language(lines[name]),
        by_length=slicer.by_length(lines[name]),
        failures=score.failures,
        worst_clips=score.worst,
        speedup=gain,
        speedup_ci=gain_ci,
        total_speedup=total,
        total_speedup_ci=total_ci,
        size_ratio=ours / theirs if ours and theirs else None,
    )


def _with_verdict(row: Row, report: Report, scoring: Scoring, price: float | None) -> Row:
    row = replace(row, cost_per_1000_hours=1000 * price / row.rtfx if price and row.rtfx else None)
    if row.baseline is None:
        return replace(row, reason=explain_baseline(row))
    baseline, plain = report[row.baseline], report[row.plain]
    accuracy = judge_accuracy(row.error_delta_ci, row.breakage_ci, scoring)
    speed = judge_speed(row.speedup_ci)
    if speed != "not-measured" and same_run(row, baseline):  # one interval in twenty misses, and this one we can know
        speed = "same"
    verdict = decide(accuracy, speed, row.size_ratio)
    row = replace(row, factors=_factors(row, baseline, report), accuracy=accuracy, speed=speed, verdict=verdict)
    return replace(row, reason=explain(row, baseline, plain, scoring))


def _factors(row: Row, baseline: Row, report: Report) -> dict[str, float]:
    """Each technique is credited with what it gains in float, on top of those before it. Quantization gets the rest."""
    before, factors, names = report[row.plain], {}, list(row.techniques)
    alike = [other for other in report.variants if (other.plain, other.runtime) == (row.plain, before.runtime)]
    in_float = {tuple(other.techniques): other for other in alike if not other.candidate}
    in_float[tuple(names)] = baseline if baseline.techniques else row
    for count, name in enumerate(names if row.runtime == before.runtime else (), 1):
        after = in_float.get(tuple(names[:count]))
        if not (after and after.total_speedup and before.total_speedup):
            break
        factors[name], before = after.total_speedup / before.total_speedup, after
    if row.speedup and row.scheme not in (baseline.scheme, "float", "unknown"):
        factors["quantization"] = row.speedup
    return factors
