"""What every view opens with: the answer in at most 50 words, and one table. No doubt is worded as a proof."""

from dataclasses import dataclass
from math import ceil, floor, log10

from whisperq.evaluation.decide import Ranking, loses_to_current, suspect_slices, undecided
from whisperq.reporting import tables
from whisperq.reporting.next_steps import Step, minutes_needed, needs_transcripts, steps_after
from whisperq.reporting.reasons import METRIC_NAMES, what_it_hurts
from whisperq.reporting.report import Choice, Report
from whisperq.runtimes.placing import as_flags
from whisperq.scoring.rows import Row
from whisperq.scoring.verdict import harms, shortfall
from whisperq.system.tables import NONE, Table, megabytes, money, number


@dataclass(frozen=True)
class Answer:
    choice: Choice
    headline: str
    sentences: list[str]
    table: Table
    remarks: list[str]  # under the table
    steps: list[Step]


def answers(report: Report) -> list[Answer]:
    """One for each load. The heaviest comes first, since `best` holds its choice."""
    found = []
    for choice, own in zip(report.choices, Ranking.each(report), strict=True):
        headline, *sentences = _sentences(own)
        if report.choices[1:]:
            headline = f"{choice.load.capitalize()}: {headline[0].lower()}{headline[1:]}"
        found.append(Answer(choice, headline, sentences, _table(own), _remarks(own), steps_after(own)))
    return found[::-1]


def _sentences(own: Ranking[Report]) -> list[str]:
    report, plain, row = own.results, own.plain, own.suggested
    if report.scoring.unusable:
        return ["There is no verdict.", report.scoring.unusable]
    if row is None:
        return _keep(own)
    quantized = row.scheme not in (plain.scheme, "float", "unknown") and not row.other_weights
    subject = "Quantization" if quantized else "Another model" if row.candidate else "A faster setting"
    subject += " with pruning" * bool(quantized and row.pruned)
    reference = report[row.against]
    speed = f"{_times((row.total_speedup or 0) / (reference.total_speedup or 1))} as fast as {reference.name}"
    if row.compared_bytes and plain.compared_bytes and row.compared_bytes != plain.compared_bytes:
        speed += f", at {row.compared_bytes / plain.compared_bytes:.0%} of the size"
    if not own.proven:
        lead = [f"{subject} is likely to pay off.", f"{row.name} is {speed}.", _doubt(row, report)]
        return [*lead, *_against_current(row, own)]
    loss = _rounded_up(row.worst_case_points or 0, report.scoring.budget)
    harm = f"changes at most {loss}% of words" if report.scoring.metric == "disagreement" else None
    harm = harm or f"loses at most {loss} {tables.metric_name(report)} points"
    audio = duration(row.scored_seconds / 60)
    proof = f"It {harm}, within your budget of {report.scoring.budget:.3g} (proven on {audio})."
    return [f"{subject} pays off.", f"Use {row.name}: {speed}.", proof, *_against_current(row, own)]


def _keep(own: Ranking[Report]) -> list[str]:
    report, plain = own.results, own.plain
    rows = [row for row in own.shown if row.verdict != "baseline" and not row.current]
    if loses_to_current(plain) or (rows and all("current" in harms(row, report.scoring) for row in rows)):
        return ["Keep what you run today.", "Nothing was shown to beat it."]
    if not rows:
        return [f"Nothing was compared with {plain.name}.", *_against_current(plain, own)]
    if row := own.worth_settling:
        cause = f"{row.name} is {_times(row.total_speedup)} as fast, but looks over your budget. {_doubt(row, report)}"
    elif row := next((row for row in rows if row.accuracy == "hurts"), None):
        cause = f"{row.name} hurts {what_it_hurts(row, report)[0]}."
    elif row := next((row for row in rows if row.verdict == "smaller-only"), None):
        cause = f"Nothing is clearly faster. {row.name} is as accurate, at {report.size_ratio(row):.0%} of the size."
    else:
        cause = "Nothing was shown to be faster."
    return [f"Keep {plain.name}.", cause, *_against_current(plain, own)]


def _doubt(row: Row, report: Report) -> str:
    if undecided(row, report) == "speed":
        return "Its speed is not proven yet."
    if needs_transcripts(row, report.scoring):
        return f"A proof needs transcripts of the {row.clips_to_transcribe:,} clips that changed."
    if (more := minutes_needed(row, report.scoring)) is None:
        return "More audio is unlikely to prove it."
    return f"{duration(row.scored_seconds / 60)} of audio cannot prove it: about {duration(more)} more would."


def _against_current(row: Row, own: Ranking[Report]) -> list[str]:
    if not (own.current and (found := row.against_current) and found.speedup):
        return []
    ours, theirs, metric = row.error_rate, own.current.error_rate, own.results.scoring.metric
    alike = ours is not None and metric != "disagreement" and row.scored_clips == own.current.scored_clips
    rates = f", with {METRIC_NAMES[metric]} {ours:.1f} against {theirs:.1f}" if alike else ""
    return [f"It is {_times(found.speedup)} as fast as today's{rates}."]


def _table(own: Ranking[Report]) -> Table:
    report, rows = own.results, own.shown
    lines = [
        {
            "": row.name,
            f"{tables.metric_name(report)} %": NONE if tables.is_partial(row, report) else number(row.error_rate),
            "change": _change(row, report),
            "speed": "emulated" if row.kernels == "emulated" else _times(row.total_speedup),
            **{name: _times(gain) if gain else "" for name, (gain, _) in tables.gains(row, report).items()},
            tables.COST: money(cost) if (cost := report.cost(row)) else "",
            "MB": megabytes(row.compared_bytes) if row.compared_bytes else "",
            "verdict": "" if row.current or row.verdict == "baseline" else row.verdict,
        }
        for row in rows
    ]
    header = [name for name in lines[0] if name in ("change", "verdict") or any(line[name] for line in lines)]
    return Table(header, [[line[name] for name in header] for line in lines], (0, 2, len(header) - 1))


def _change(row: Row, report: Report) -> str:
    if row.baseline is None or row.error_delta is None:
        return ""
    if shortfall(row) > 1:
        return f"{row.error_delta:+.2f} (too little audio)"
    if row.worst_case_points is None:
        return f"{row.error_delta:+.2f}"
    return f"{row.error_delta:+.2f} (up to +{_rounded_up(row.worst_case_points, report.scoring.budget)})"


def _remarks(own: Ranking[Report]) -> list[str]:
    report, row, data = own.results, own.suggested, own.results.data
    others = dict.fromkeys(each.against for each in own.shown if each.against != own.plain.name)
    found = [
        f"{tables.amount(report)}."
        + "".join(f" The change of a row with the same settings is from {name}." for name in others),
        "This speech is synthetic, and far easier than real audio. Decide on your own recordings." * data.synthetic,
        "There are no transcripts, so this is not WER." * (report.scoring.metric == "disagreement"),
        f"{data.skipped:,} recording(s) could not be used." * bool(data.skipped),
        "The run was stopped early." * (report.stopped in ("time", "interrupted")),
        *(f"{name} has no row, since its checkpoint was broken." for name in report.dropped),
        *(
            f"{each.name} hurts {', and '.join(hurt)}."
            for each in own.shown
            if not each.current and (hurt := what_it_hurts(each, report))
        ),
        *(f"{each.name} was not made from the baseline." for each in own.shown if each.other_weights),
    ]
    for part in suspect_slices(row)[:1] if row else ():
        found.append(f"Watch out: the slice {part.name} looks worse by {part.error_delta:.2f}, which is not settled.")
    if not row and (asked := next((report[name].techniques for name in others), None)):
        found.append(f"{own.plain.name} runs without {as_flags(asked)}, unless you pass that.")
    return list(filter(None, found))


def _times(ratio: float | None) -> str:
    return NONE if ratio is None else f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1.5 or ratio == 1 else 2}f}x"


def _rounded_up(bound: float, budget: float) -> str:
    """Never down, and never across the budget."""
    bound = max(0.0, bound)
    fits = (digits for digits in (2, 3) if (ceil(bound * 10**digits) / 10**digits <= budget) == (bound <= budget))
    digits = next(fits, 4)
    return f"{ceil(bound * 10**digits) / 10**digits:.{digits}f}"


def duration(minutes: float) -> str:
    amount, unit = (
        (minutes * 60, "second") if minutes < 1 else (minutes, "minute") if minutes < 180 else (minutes / 60, "hour")
    )
    rounded = round(amount, min(0, 1 - floor(log10(max(amount, 1)))))
    return f"{max(1, rounded):,.0f} {unit}{'s' * (rounded > 1)}"
