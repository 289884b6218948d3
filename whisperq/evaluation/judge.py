"""Verdicts and the recommendation. They need only the rows, so a saved report can be judged again."""

from dataclasses import replace
from statistics import NormalDist

from whisperq.evaluation.choice import recommend
from whisperq.evaluation.reasons import explain, explain_baseline
from whisperq.evaluation.report import Report
from whisperq.evaluation.standing import (
    could_be_picked,
    distinct_rows,
    has_enough_text,
    on_top_of,
    same_run,
    what_is_undecided,
)
from whisperq.options import Budget
from whisperq.scoring.intervals import TAIL
from whisperq.scoring.proof import Allowance, with_unseen_runaways
from whisperq.scoring.rows import Row
from whisperq.scoring.slices import judge_slice
from whisperq.scoring.verdict import decide, judge_accuracy, judge_speed


def give_verdicts(report: Report, budget: Budget, price: float | None = None) -> Report:
    """`price` is for an hour. It and the budgets replace the report's own where they are given."""
    scoring = replace(report.scoring, **{name: value for name, value in vars(budget).items() if value is not None})
    scoring = replace(scoring, budget_given=scoring.budget_given or budget.max_wer_increase is not None)
    report = replace(report, scoring=scoring, price_per_hour=price or report.price_per_hour)
    rows = (_upgraded(row, report) if row.scored_clips is None else row for row in report.variants)
    report = replace(report, variants=tuple(_with_verdict(row, report) for row in rows))
    choices = tuple(recommend(report, row) for row in report.variants if row.name == row.plain)
    text = "\n".join(f"At {choice.load}: {choice.text}" if choices[1:] else choice.text for choice in choices)
    return replace(report, recommendation=text, choices=choices)


def _upgraded(row: Row, report: Report) -> Row:
    """An earlier release stored no worst case. Its 95% interval is widened to give one."""
    clips, words = report.scoring.clips, report.scoring.words
    row = replace(row, scored_clips=clips, scored_words=words)
    if row.baseline is None or row.error_delta is None or row.error_delta_ci is None:
        return row

    def broke(own: Row) -> bool:
        ours, theirs = own.failures, report[own.plain].failures
        return ours.runaway > theirs.runaway or ours.empty > theirs.empty

    rivals = list(filter(could_be_picked, report.variants))
    allowance = Allowance(max(1, distinct_rows(rivals)), runaways=broke(row) or any(map(broke, rivals)))
    widening = NormalDist().inv_cdf(allowance.tail) / NormalDist().inv_cdf(TAIL)
    limit = row.error_delta + widening * (row.error_delta_ci[1] - row.error_delta)
    worst = with_unseen_runaways(row.error_delta, limit, clips, words, allowance)
    one_in = None if broke(row) else worst.unseen_one_in
    return replace(row, worst_case_points=worst.points, seen_worst_case_points=limit, unseen_runaway_one_in=one_in)


def _with_verdict(row: Row, report: Report) -> Row:
    scoring, price = report.scoring, report.price_per_hour
    row = replace(row, cost_per_1000_hours=1000 * price / row.rtfx if price and row.rtfx else None)
    if row.baseline is None:
        return replace(row, reason=explain_baseline(row))
    baseline, plain = report[row.baseline], report[row.plain]
    slices = tuple(judge_slice(part, scoring) for part in row.slices)
    accuracy = judge_accuracy(row.error_delta_ci, row.breakage_ci, scoring, has_enough_text(row))
    if any(part.accuracy == "hurts" for part in slices):
        accuracy = "hurts"
    speed = judge_speed(row.speedup_ci)
    if speed != "not-measured" and same_run(row, baseline):  # one interval in twenty misses, and this one we can know
        speed = "same"
    verdict = decide(accuracy, speed, row.size_ratio)
    row = replace(row, factors=_factors(row, baseline, report), accuracy=accuracy, speed=speed, verdict=verdict)
    row = replace(row, slices=slices, undecided=what_is_undecided(row, baseline, scoring))
    return replace(row, reason=explain(row, baseline, plain, scoring))


def _factors(row: Row, baseline: Row, report: Report) -> dict[str, float]:
    """Each technique is credited with what it gains in float, on top of those before it. Quantization gets the rest.

    Those that every row has come first, and share one factor, since no row has one without the other.
    """
    if row.current:
        return {}
    before, factors, on_top = report[row.plain], {}, on_top_of(row)
    alike = [other for other in report.beside(row) if other.runtime == before.runtime and not other.current]
    in_float = [baseline if baseline.techniques == row.techniques else row]
    in_float += [other for other in alike if not other.candidate]
    steps = [on_top] * bool(on_top) + [{name: own} for name, own in row.techniques.items() if name not in on_top]
    so_far: dict[str, bool | int | str] = {}
    for step in steps if row.runtime == before.runtime else ():
        so_far |= step
        after = next((other for other in in_float if other.techniques == so_far), None)
        if not (after and after.total_speedup and before.total_speedup):
            break
        factors["+".join(step)], before = after.total_speedup / before.total_speedup, after
    if row.speedup and row.scheme not in (baseline.scheme, "float", "unknown") and not row.other_weights:
        factors["quantization"] = row.speedup
    return factors
