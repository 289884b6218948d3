"""The recommendation. What is not proven is never worded as if it were."""

from whisperq.evaluation import next_steps
from whisperq.evaluation.reasons import METRIC_NAMES, cause_of_gain, recalls_lost, split_gain
from whisperq.evaluation.report import Choice, Report
from whisperq.evaluation.standing import (
    Standings,
    holds_against_current,
    hurts_against_current,
    loses_to_current,
    on_top_of,
    on_top_reference,
    suspect_slices,
    unsettled_slices,
)
from whisperq.runtimes.stored import as_flags
from whisperq.scoring.rows import Row
from whisperq.scoring.verdict import Scoring, Status
from whisperq.system.tables import money

_NAMED = 3  # slices


def recommend(report: Report, plain: Row) -> Choice:
    """For the rows at the batch size of `plain`."""
    rows, scoring = report.beside(plain), report.scoring
    standings = Standings.of(rows, scoring)
    best, runner_up = standings.suggested, standings.runner_up
    reference = on_top_reference(best, rows) if best else None
    status: Status = "proven" if standings.proven else "likely" if best else "keep"
    opening = [_against_current(best or plain, standings.current, scoring)] if standings.current else []
    if best:
        decision = [(_proven if standings.proven else _likely)(best, standings, scoring)]
        decision += [*_against_reference(best, reference), *_cautions(best)]
    else:
        decision = [_keep(standings, rows, scoring)]
    summary, details = " ".join([*opening, *decision]), _details(best, plain, reference or plain) if best else []
    smaller = [row for row in rows if row.verdict == "smaller-only" and not row.current]
    if smaller and not (best or runner_up):
        runner_up = min(smaller, key=lambda row: row.size_ratio or 1)
        saved = 1 - (runner_up.size_ratio or 1)
        details.append(f"If size matters, {runner_up.name} is {saved:.0%} smaller, and its accuracy holds.")
    steps = next_steps.after(standings, report)
    first, second, *_ = *steps, next_steps.Step("", "")
    meanwhile = next_steps.meanwhile(standings, report) if first.settles else next_steps.Step("", "")
    return Choice(
        plain.batch_size,
        plain.concurrency,
        variant=(standings.paying or [plain])[0].name,
        runner_up=runner_up.name if runner_up else None,
        text=" ".join([summary, *details, *(f"{step.text} {step.command}" for step in steps if step.settles)]),
        status=status,
        suggested=best.name if best else None,
        worst_case_points=best.worst_case_points if best else None,
        command=first.command,
        summary=summary,
        details=" ".join(details),
        next_step=first.text,
        runner_up_step=second.text,
        runner_up_command=second.command,
        serve_step=meanwhile.text,
        serve_command=meanwhile.command,
    )


def _proven(row: Row, standings: Standings, scoring: Scoring) -> str:
    plain, speed = standings.plain.name, f"{row.total_speedup:.2f}x"
    lead = (
        f": against {plain} it runs at {speed}" if standings.current else f". It runs at {speed} the speed of {plain}"
    )
    unseen = "its runaways are counted in that"
    if one_in := row.unseen_runaway_one_in:
        unseen = f"a runaway rarer than 1 in {max(1, int(one_in)):,} clips could have gone unseen"
        if (row.worst_case_points or 0) > 2 * abs(row.seen_worst_case_points or 0):
            unseen += ", and allowing for that is most of the figure"
    loss = _loss(row, row.worst_case_points, "at most")
    return f"Use {row.name}{lead}, and is proven to {loss}, within the budget of {scoring.budget:.2f}; {unseen}."


def _likely(row: Row, standings: Standings, scoring: Scoring) -> str:
    worst, seen = row.worst_case_points or 0, max(0, row.seen_worst_case_points or 0)
    loss = _loss(row, worst, "up to")
    if worst - seen > 0.01:
        loss += f" ({seen:.2f} unless it has runaways too rare for {row.scored_clips:,} clips to show)"
    return (
        f"{row.name} is likely the best choice, at {row.total_speedup:.2f}x the speed of {standings.plain.name}, but "
        f"its {row.undecided} is not settled: it could {loss}, against the budget of {scoring.budget:.2f}."
    )


def _keep(standings: Standings, rows: list[Row], scoring: Scoring) -> str:
    plain = standings.plain
    name = "float" if plain.scheme == "float" else plain.name
    if scoring.unusable:
        return f"Keep {'what you run today' if standings.current else name}: there is no verdict. {scoring.unusable}"
    if loses_to_current(plain):
        return "Keep what you run today: nothing was shown to beat it."
    others = [row for row in rows[1:] if not row.current]
    text = f"Keep {name}: nothing was {'shown to pay off here' if others else 'compared with it'}."
    hurt = [(row, part) for row in others for part in row.slices if part.accuracy == "hurts"]
    if hidden := [(row, part) for row, part in hurt if (row.error_delta_ci or (0, 0))[0] <= scoring.budget]:
        text += " {0.name} hurts the slice {1.name}, by {1.error_delta:.2f} points.".format(*hidden[0])
    if asked := next(filter(None, map(on_top_of, others)), None):
        text += f" It runs without {as_flags(asked)}, unless you pass that."
    return text


def _against_current(row: Row, current: Row, scoring: Scoring) -> str:
    if row.current_speedup is None:
        speed = "was not timed"
    else:
        speed = f"runs at {row.current_speedup:.2f}x the speed"
        if row.current_speedup_ci is None:
            speed += ", on too few clips to be sure"
        elif row.current_speedup_ci[0] <= 1 <= row.current_speedup_ci[1]:
            speed += ", which is no clear difference"
    if row.cost_per_1000_hours and current.cost_per_1000_hours:
        ours, theirs = row.cost_per_1000_hours, current.cost_per_1000_hours
        saved = f"{'saves' if ours <= theirs else 'adds'} {money(abs(theirs - ours))}"
        same = "" if row.device == current.device else " at the same price an hour"
        speed += f" and {saved} on 1,000 hours of audio{same} ({money(ours)} against {money(theirs)})"
    worst = row.current_worst_case_points
    if worst is None or scoring.unusable:
        accuracy = "but its accuracy cannot be judged"
    elif holds_against_current(row, scoring):
        accuracy = f"and its accuracy holds: it could {_loss(row, worst, 'at most')}"
    else:
        fails = "does not hold" if hurts_against_current(row, scoring) else "is not shown to hold"
        estimate = f"the estimate is {row.current_error_delta:+.2f}, on {row.current_clips:,} clips"
        accuracy = f"but its accuracy {fails}: it could {_loss(row, worst, 'up to')} ({estimate})"
    return f"Against what you run today (current), {row.name} {speed}, {accuracy}."


def _loss(row: Row, points: float | None, bound: str) -> str:
    amount = f"{max(0, points or 0):.2f}"
    if row.metric == "disagreement":
        return f"change {bound} {amount}% of the words"
    return f"lose {bound} {amount} {METRIC_NAMES[row.metric]} points"


def _against_reference(row: Row, reference: Row | None) -> list[str]:
    if not (reference and reference.total_speedup and row.total_speedup):
        return []
    change = "" if row.on_top_error_delta is None else f", with a change of {row.on_top_error_delta:+.2f} points"
    return [f"Against {reference.name} it runs at {row.total_speedup / reference.total_speedup:.2f}x{change}."]


def _details(row: Row, plain: Row, reference: Row) -> list[str]:
    found = [f"Its speed against {plain.name} is {split_gain(row)}."] if row.factors.keys() - {"quantization"} else []
    if row.other_weights:
        found.append("It was not made from the baseline, so the gain is not all quantization's.")
    elif row.scheme == plain.scheme != "unknown":
        found.append(f"The gain comes from {cause_of_gain(row, reference)}, not from quantization.")
    if row.cost_per_1000_hours and plain.cost_per_1000_hours:
        costs = map(money, (row.cost_per_1000_hours, plain.cost_per_1000_hours))
        found.append("1,000 hours of audio cost {}, against {} for {}.".format(*costs, plain.name))
    if doubtful := unsettled_slices(row):
        named = ", ".join(f"{part.name} ({part.error_delta or 0:+.2f})" for part in doubtful[:_NAMED])
        more = f", and {len(doubtful) - _NAMED:,} more" if doubtful[_NAMED:] else ""
        found.append(f"The change is for all the clips together. These slices are not settled: {named}{more}.")
    return found


def _cautions(row: Row) -> list[str]:
    suspects = [
        f"Watch out: the slice {part.name} looks worse, by {part.error_delta:.2f} against a budget of "
        f"{part.budget:.2f}, which is not settled."
        for part in suspect_slices(row)[:1]
    ]
    return [*suspects, *recalls_lost(row)]
