"""From the lines of `clips.jsonl` to a report. Nothing here runs a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from whisperq.decoding.forcing import Divergence
from whisperq.errors import check_not_negative, check_positive
from whisperq.evaluation.accuracy import Scorer
from whisperq.evaluation.notes import notes_for
from whisperq.evaluation.reasons import explain, explain_baseline, recommend, same_run
from whisperq.evaluation.report import Choice, Data, Line, Report, Row, Scoring, Subject
from whisperq.evaluation.slices import Slicer
from whisperq.evaluation.speculation import speculation
from whisperq.evaluation.timing import speedup, summarize_timing
from whisperq.evaluation.verdict import DEFAULT_MAX_DISAGREEMENT, decide, default_budget, judge_accuracy, judge_speed


@dataclass(frozen=True)
class Terms:
    """What the user will give up, and what they pay. None keeps the default or, for a saved report, its own."""

    max_wer_increase: float | None = None  # points
    max_disagreement: float | None = None  # percent
    price_per_hour: float | None = None

    def __post_init__(self) -> None:
        check_not_negative(**vars(self))
        check_positive(price_per_hour=self.price_per_hour)


@dataclass(frozen=True)
class Run:
    """All that was measured. The first subject is the plain float baseline."""

    created: str
    seed: int
    environment: dict[str, Any]
    data: Data
    subjects: Sequence[Subject]
    lines: Sequence[Line]


def judge(run: Run, terms: Terms) -> Report:
    lines: dict[str, list[Line]] = defaultdict(list)
    for line in sorted(run.lines, key=lambda line: line.clip):
        lines[line.variant].append(line)
    first = run.subjects[0].name
    scorer = Scorer(lines[first], run.seed)
    slicer = Slicer(lines[first], run.seed, labelled=scorer.metric != "disagreement")
    subjects = {subject.name: subject for subject in run.subjects}
    rows = _with_believable_floors([_measure(name, subjects, lines, scorer, slicer, run.seed) for name in subjects])
    scoring = Scoring(
        metric=scorer.metric,
        clips=scorer.clips,
        words=scorer.words,
        languages=scorer.languages,
        resampled=scorer.resampled,
        max_wer_increase=default_budget(rows[0].error_rate),
        max_disagreement=DEFAULT_MAX_DISAGREEMENT,
    )
    measured = Report(
        created=run.created,
        seed=run.seed,
        environment=run.environment,
        data=run.data,
        scoring=scoring,
        notes=notes_for(run.data, scoring, rows, run.lines),
        variants=rows,
        lines=tuple(run.lines),
    )
    return give_verdicts(measured, terms)


def give_verdicts(report: Report, terms: Terms) -> Report:
    """Needs only the rows, so a saved report can be judged again on other terms."""
    budgets = {name: value for name, value in vars(terms).items() if value is not None}
    price = budgets.pop("price_per_hour", report.price_per_hour)
    scoring = replace(report.scoring, **budgets)
    rows = [
        replace(
            _with_verdict(row, report, scoring),
            cost_per_1000_hours=1000 * price / row.rtfx if price and row.rtfx else None,
        )
        for row in report.variants
    ]
    plains = dict.fromkeys(row.plain for row in rows)
    choices = tuple(recommend([row for row in rows if row.plain == plain], scoring) for plain in plains)
    return replace(
        report,
        scoring=scoring,
        price_per_hour=price,
        recommendation="\n".join(_labelled(choice) if choices[1:] else choice.text for choice in choices),
        choices=choices,
        variants=tuple(rows),
    )


def _with_believable_floors(rows: Sequence[Row]) -> tuple[Row, ...]:
    """A CPU's peak rates are measured. A row that beats its floor shows that they came out too low, for every row."""
    on_cpu = [row for row in rows if row.device == "cpu"]
    if not any(row.latency_ms and row.latency_ms.mean < (row.estimated_floor_ms or 0) for row in on_cpu):
        return tuple(rows)
    return tuple(replace(row, estimated_floor_ms=None) if row.device == "cpu" else row for row in rows)


def _measure(
    name: str, subjects: dict[str, Subject], lines: dict[str, list[Line]], scorer: Scorer, slicer: Slicer, seed: int
) -> Row:
    subject, score = subjects[name], scorer.score(lines[name])
    baseline = subjects[subject.baseline or name]
    gain, gain_ci = speedup(lines[baseline.name], lines[name], seed)
    total, total_ci = speedup(lines[subject.plain], lines[name], seed)
    ours, theirs = subject.compared_bytes, baseline.compared_bytes
    parts = (Divergence(line.forced_tokens or 0, line.kl_nats or 0, line.agreeing_tokens or 0) for line in lines[name])
    forced = sum(parts, Divergence())
    own_float = next(row for row in subjects.values() if (row.runtime, row.plain) == (subject.runtime, subject.plain))
    apart = own_float.name not in (name, subject.plain) and not own_float.candidate
    own_delta, own_ci = scorer.change(lines[own_float.name], lines[name]) if apart else (None, None)
    return Row(
        **vars(subject),
        **vars(summarize_timing(lines[name])),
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
        unfolded_again=sum(line.unfolded_windows > 0 for line in lines[name]),
        speedup=gain,
        speedup_ci=gain_ci,
        total_speedup=total,
        total_speedup_ci=total_ci,
        speculation=speculation(lines[subject.undrafted], lines[name], seed) if subject.undrafted else None,
        size_ratio=ours / theirs if ours and theirs else None,
    )


def _with_verdict(row: Row, report: Report, scoring: Scoring) -> Row:
    if row.baseline is None:
        return replace(row, reason=explain_baseline(row))
    baseline, plain = report[row.baseline], report[row.plain]
    accuracy = judge_accuracy(row.error_delta_ci, row.breakage_ci, scoring)
    speed = judge_speed(row.speedup_ci)
    if speed != "not-measured" and same_run(row, baseline):  # one interval in twenty misses, and this one we can know
        speed = "same"
    in_float = baseline if baseline.fold or baseline.draft else row
    undrafted = report[in_float.undrafted] if in_float.undrafted else in_float
    row = replace(
        row,
        fold_speedup=undrafted.total_speedup if row.fold and row.runtime == plain.runtime else None,
        draft_speedup=in_float.speculation.speedup if in_float.speculation and row.runtime == plain.runtime else None,
        quantization_speedup=row.speedup if row.scheme not in (baseline.scheme, "float", "unknown") else None,
        accuracy=accuracy,
        speed=speed,
        verdict=decide(accuracy, speed, row.size_ratio),
    )
    return replace(row, reason=explain(row, baseline, plain, scoring))


def _labelled(choice: Choice) -> str:
    return f"At {choice.load}: {choice.text}"
