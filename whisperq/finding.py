"""`--recipe auto`: search, build, and confirm on clips that the search never saw."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.data.clip import ClipSet
from whisperq.evaluate import evaluate_clips
from whisperq.evaluation.judging import Terms
from whisperq.evaluation.loads import plan_loads
from whisperq.evaluation.report import Report, Row
from whisperq.evaluation.variants import Spec
from whisperq.quantization.calibration import Calibration
from whisperq.quantization.making import Outcome, Quantized, Search, make_checkpoint
from whisperq.quantization.recipes import AUTO
from whisperq.quantization.search import Goal, search
from whisperq.reporting.tables import with_interval
from whisperq.runtimes.settings import Settings
from whisperq.staging import staged_folder

CONFIRMING_CLIPS = 150

_NAMES = (AUTO, f"{AUTO}-cautious")


def find_checkpoint(
    base: Checkpoint,
    calibration: Calibration,
    unseen: ClipSet,
    goal: Goal,
    terms: Terms,
    settings: Settings,
    out: Path,
    seed: int,
) -> Quantized:
    """Both plans are frozen before either is scored, and are scored once: retrying until one passes proves nothing."""
    plans = dict(zip(_NAMES, search(base, calibration, goal, settings), strict=False))
    # The work is done beside `out`, which has room for checkpoints where the temporary folder may not.
    with staged_folder(out) as stage, TemporaryDirectory(dir=stage) as work:
        made = {
            name: make_checkpoint(base, plan.recipe(base.shape), calibration, Path(work, name), seed, settings.threads)
            for name, plan in plans.items()
        }
        specs = [Spec("float", base), *(Spec(name, open_checkpoint(made[name].folder)) for name in made)]
        report = evaluate_clips(specs, [settings] * len(specs), unseen, plan_loads(1), terms, seed, Path(work))
        row, outcome = pick([report[name] for name in made], report)
        for path in made[row.name].folder.iterdir():
            shutil.move(path, stage)
    widths = {block.name: bits for block, bits in plans[row.name].widths.items()}
    text = _describe(row, outcome, plans[row.name].summary, report)
    return replace(made[row.name], folder=out, search=Search(outcome, text, row.name, widths, report))


def pick(rows: Sequence[Row], report: Report) -> tuple[Row, Outcome]:
    """The first row whose accuracy holds, or else the one that lost least."""
    if held := next((row for row in rows if row.accuracy == "holds"), None):
        return held, "confirmed"
    near = [row for row in rows if row.accuracy != "hurts" and (row.error_delta or 0) <= report.scoring.budget]
    if near:
        return near[0], "unconfirmed"
    return min(rows, key=lambda row: row.error_delta or 0), "missed"


def _describe(row: Row, outcome: Outcome, summary: str, report: Report) -> str:
    scoring = report.scoring
    change = "unknown" if row.error_delta is None else with_interval(row.error_delta, row.error_delta_ci, "+.2f")
    metric = "disagreement" if scoring.metric == "disagreement" else f"change in {scoring.metric.upper()}"
    opening = {
        "confirmed": f"Saved {row.name}, which meets the budget",
        "unconfirmed": f"Saved {row.name}, but these clips cannot confirm that it meets the budget",
        "missed": f"No recipe that was found meets the budget. Saved the nearest, {row.name}",
    }[outcome]
    advice = {
        "confirmed": "",
        "unconfirmed": " More clips (--data, --limit) would settle it.",
        "missed": " Raise the budget or --max-size, or keep float.",
    }[outcome]
    return (
        f"{opening}. It has {summary}. Its {metric} on {scoring.clips} unseen clips is {change} points, "
        f"against a budget of {scoring.budget:.3g}.{advice}"
    )
