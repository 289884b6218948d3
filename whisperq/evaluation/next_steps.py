"""The command to run next, and what it is for."""

from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

from whisperq.evaluation.invocation import Invocation, with_commas
from whisperq.evaluation.journal import SHEET
from whisperq.evaluation.reasons import needs_transcripts, what_would_settle
from whisperq.evaluation.report import Report
from whisperq.evaluation.standing import Standings, clips_needed, loses_to_current, same_run
from whisperq.options import Placement
from whisperq.runtimes import RUNTIMES
from whisperq.scoring.rows import Row
from whisperq.techniques.table import techniques_of

_PLACEMENT = [each.name for each in Placement.options()]
_MOST_STREAMED = 20_000  # clips


@dataclass(frozen=True)
class Step:
    text: str
    command: str
    settles: bool = False


def after(standings: Standings, report: Report) -> list[Step]:
    """What to do next and, beside a proven row, how to settle a faster one."""
    if report.scoring.unusable:
        return [_to_check_data(report)]
    steps = []
    if row := standings.proven or standings.likely:
        steps.append((_to_run if standings.proven else _to_settle)(row, report))
    if row := standings.runner_up:
        way = _to_settle(row, report)
        doubt = f"and its {row.undecided} is worth settling" if steps else f"but its {row.undecided} is not settled"
        steps.append(replace(way, text=f"{row.name} runs at {row.total_speedup:.2f}x, {doubt}. {way.text}"))
    kept = standings.current if loses_to_current(standings.plain) else None
    return steps or [_to_run(kept or standings.plain, report)]


def meanwhile(standings: Standings, report: Report) -> Step:
    """Beside a step that settles a doubt: how to serve what the report stands by so far."""
    row = standings.suggested or standings.plain
    if row.runtime not in RUNTIMES or loses_to_current(row):
        return Step("", "")
    step = _to_run(row, report)
    return replace(step, text=f"Until then, {step.text[0].lower()}{step.text[1:]}")


def technique_options(row: Row) -> dict[str, Any]:
    """What turns the row's techniques on again. A further option is a field of the row, where None is off."""
    others = (each.name for technique in techniques_of(row) for each in technique.options())
    return row.techniques | {name: getattr(row, name, None) or 0 for name in others if name not in row.techniques}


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
    again = asked.changed(until_decided=True, overwrite=True)
    if report.stopped == "time":
        return Step("The time limit ended the run. The same command goes on from there:", asked.command, True)
    if row.undecided == "speed":
        text = "Timing it on more clips, with nothing else running, would settle it."
    elif report.invocation and needs_transcripts(row, scoring):
        sheet = str(Path(asked.options["out"], SHEET))
        text = (
            f"Its text differs in {row.clips_to_transcribe:,} clip(s) with no transcript. Fill in {sheet} from the "
            "top, all of it or some, and pass it back:"
        )
        return Step(text, asked.changed(data=sheet, overwrite=True).command, True)
    else:
        text = what_would_settle(row, scoring)
    if not report.data.more:
        return Step(f"{text} Add clips to {report.data.source}, and run:", again.changed(limit=None).command, True)
    # A stream with no limit would be read to its end.
    wanted = ceil(min(2 * max(clips_needed(row, scoring), report.data.clips), _MOST_STREAMED))
    command = again.changed(limit=wanted if report.data.hub_id else None).command
    return Step(f"{text} The data has more, and this scores only as many as it takes:", command, True)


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
