"""Verdicts and the choice. They need only the rows, so a saved report can be judged again."""

from dataclasses import replace

from whisperq.evaluation.next_steps import steps_after
from whisperq.evaluation.report import Choice, Report
from whisperq.evaluation.standing import Standings, same_run
from whisperq.options import Budget
from whisperq.scoring.rows import Row
from whisperq.scoring.slices import judge_slice
from whisperq.scoring.verdict import decide, judge_accuracy, judge_speed


def give_verdicts(report: Report, budget: Budget, price: float | None = None) -> Report:
    """`price` is for an hour. It and the budgets replace the report's own where they are given."""
    scoring = replace(report.scoring, **{name: value for name, value in vars(budget).items() if value is not None})
    scoring = replace(scoring, budget_given=scoring.budget_given or budget.max_wer_increase is not None)
    report = replace(report, scoring=scoring, price_per_hour=price or report.price_per_hour)
    report = replace(report, variants=tuple(_with_verdict(row, report) for row in report.variants))
    return replace(report, choices=tuple(map(_choice, Standings.each(report))))


def _with_verdict(row: Row, report: Report) -> Row:
    if row.baseline is None or (any(each.place for each in report.variants) and not (row.place or row.current)):
        return row  # it is there to be measured against
    row = replace(row, slices=tuple(judge_slice(part, report.scoring) for part in row.slices))
    accuracy, speed = judge_accuracy(row, report.scoring), judge_speed(row.speedup_ci)
    if speed != "not-measured" and same_run(row, report[str(row.baseline)]):
        speed = "same"  # one interval in twenty misses, and this one we can know
    return replace(row, accuracy=accuracy, speed=speed, verdict=decide(accuracy, speed, report.size_ratio(row)))


def _choice(standings: Standings) -> Choice:
    plain, row = standings.plain, standings.suggested
    return Choice(
        plain.batch_size,
        plain.concurrency,
        status="proven" if standings.proven else "likely" if row else "keep",
        suggested=row.name if row else None,
        command=steps_after(standings)[0].command,
    )
