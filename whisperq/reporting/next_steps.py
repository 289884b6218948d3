"""A report's choices: the command to run next, and what it is for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

from whisperq.evaluation.decide import Ranking, give_verdicts, growth_needed, loses_to_current, same_run, undecided
from whisperq.evaluation.journal import SHEET
from whisperq.evaluation.results import Results
from whisperq.options import Budget, Placement
from whisperq.reporting.invocation import Invocation, with_commas
from whisperq.reporting.notes import about_the_lines
from whisperq.reporting.report import Choice, Report
from whisperq.runtimes import RUNTIMES
from whisperq.scoring.rows import Row, Scoring
from whisperq.scoring.verdict import shortfall

_PLACEMENT = [each.name for each in Placement.options()]
_MOST_MINUTES = 6000
_TRANSCRIPTS_PAY = 0.8  # of the budget for disagreement; nearer to it, a proof takes very much audio
_MOST_STREAMED = 20_000  # clips


@dataclass(frozen=True)
class Step:
    text: str  # what the command is for
    command: str


def report_of(results: Results, invocation: Invocation | None = None, notes: Sequence[str] = ()) -> Report:
    noticed = (*about_the_lines(results), *notes)
    return judged_again(Report(**vars(results), invocation=invocation, notes=noticed), Budget())


def judged_again(report: Report, budget: Budget, price: float | None = None) -> Report:
    """With new verdicts and choices. `price` is for an hour. It and the budgets replace the report's where given."""
    report = give_verdicts(report, budget, price)
    return replace(report, choices=tuple(map(_choice, Ranking.each(report))))


def _choice(ranking: Ranking[Report]) -> Choice:
    plain, row = ranking.plain, ranking.suggested
    return Choice(
        plain.batch_size,
        plain.concurrency,
        status="proven" if ranking.proven else "likely" if row else "keep",
        suggested=row.name if row else None,
        command=steps_after(ranking)[0].command,
    )


def steps_after(ranking: Ranking[Report]) -> list[Step]:
    """First what serves a proven row, or else what settles a doubt."""
    report, row, doubted = ranking.results, ranking.suggested or ranking.plain, ranking.worth_settling
    if report.scoring.unusable:
        return [_to_check_data(report)]
    kept = ranking.current if not ranking.suggested and loses_to_current(row) else None
    run = _to_run(kept or row, report)
    if not doubted:
        return [run]
    settle = _to_settle(doubted, report)
    if ranking.proven:
        return [run, replace(settle, text=f"{doubted.name} is faster, and not proven. {settle.text}")]
    servable = row.runtime in RUNTIMES and not kept
    return [settle, *[replace(run, text=f"Until then, {run.text[0].lower()}{run.text[1:]}")] * servable]


def minutes_needed(row: Row, scoring: Scoring) -> float | None:
    """Of further audio, to prove its accuracy if the estimate stands. None where no likely amount would."""
    growth = growth_needed(row, scoring)
    more = row.scored_seconds * max(growth - 1, 0.1) / 60
    return more if more < _MOST_MINUTES else None


def needs_transcripts(row: Row, scoring: Scoring) -> bool:
    """Transcripts would do more for it than further audio. With none, the budget is for disagreement."""
    if not row.clips_to_transcribe or row.error_delta is None or row.accuracy == "holds":
        return False
    if scoring.metric == "disagreement":
        breaks = shortfall(row) <= 1 and (row.worst_case_points or 0) <= scoring.budget
        return breaks or row.error_delta >= _TRANSCRIPTS_PAY * scoring.budget
    return (row.seen_worst_case_points or 0) > scoring.budget


def technique_options(row: Row) -> dict[str, Any]:
    """What turns the row's techniques on again."""
    return row.techniques | ({"draft_fold": row.draft_fold or 0} if "draft" in row.techniques else {})


def _to_run(row: Row, report: Report) -> Step:
    asked = _invocation(report, row)
    if row.current or row.runtime not in RUNTIMES:
        return Step("It is already running. To compare again after a change:", asked.changed(overwrite=True).command)
    held = report.best and report[report.best.row]
    folder = report.best.folder if report.best and held and (held.name == row.name or same_run(held, row)) else None
    if row.serve_command:
        in_folder = folder and RUNTIMES[row.runtime].published_command(row.serve_command, folder, None)
        return Step(f"To serve {row.name} as it was timed:", in_folder or row.serve_command)
    options = dict(asked.only(_PLACEMENT))
    if not folder:
        given = report.settings
        options |= {
            "runtime": row.runtime,
            **asked.only(["base_model", "language", "prompt"]),
            **technique_options(row),
        }
        named = {"language": given.language, "languages": with_commas(given.languages), "prompt": given.prompt}
        options |= {name: value for name, value in named.items() if value}
    heard = asked.only(["channel", "track"])
    part = f", given audio of only its {' and '.join(f'{name} {at}' for name, at in heard.items())}" if heard else ""
    command = Invocation("serve", (folder or row.model,), options).command
    return Step(f"To serve {row.name} as it was measured{part}:", command)


def _to_settle(row: Row, report: Report) -> Step:
    """The cheapest way: time costs less than audio, and a few transcripts less than many."""
    asked, scoring = _invocation(report, row), report.scoring
    again = asked.changed(until_decided=asked.job == "evaluate" or None, overwrite=True)
    if report.stopped in ("time", "interrupted"):
        return Step("The same command goes on from where this run stopped:", asked.command)
    if undecided(row, report) == "accuracy" and report.invocation and needs_transcripts(row, scoring):
        sheet = str(Path(asked.options["out"], SHEET))
        text = f"Fill in {sheet} from the top, all of it or some, and pass it back:"
        return Step(text, asked.changed(data=sheet, overwrite=True).command)
    quiet = " with nothing else running" * (undecided(row, report) == "speed")
    if not report.data.more:
        return Step(f"Add audio to {report.data.source}, and run this{quiet}:", again.changed(limit=None).command)
    # A stream with no limit would be read to its end.
    wanted = ceil(min(2 * max(growth_needed(row, scoring), 1) * report.data.clips, _MOST_STREAMED))
    command = again.changed(limit=wanted if report.data.hub_id else None).command
    return Step(f"The data has more audio. To score as much as it takes, run this{quiet}:", command)


def _to_check_data(report: Report) -> Step:
    asked = _invocation(report, report.variants[0])
    options = dict(asked.only(("language", "text_column", "audio_column", "encoding", "channel", "track")))
    command = Invocation("inspect", (asked.options["data"],), options).command
    return Step("The report sets the transcripts beside what was heard. To see how the data is read:", command)


def _invocation(report: Report, row: Row) -> Invocation:
    """A report of an earlier release has none, so one is made up that measures this row again."""
    models = tuple(dict.fromkeys((report[row.plain].model, row.model)))
    runtime = row.runtime if row.runtime in RUNTIMES else None
    options = {"data": report.data.source, "runtime": runtime, **row.techniques, "out": "out/again"}
    return report.invocation or Invocation("evaluate", models, options)
