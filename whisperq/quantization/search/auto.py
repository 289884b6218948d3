"""`--recipe auto`, from its refusals to a checkpoint."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from whisperq.checkpoint import FLOAT, Record, open_checkpoint
from whisperq.checkpoint.output import staged_folder
from whisperq.data.clip import ClipSet
from whisperq.diagnose.hardware import GPUS, hardware_of
from whisperq.errors import BrokenCheckpointError, InputError
from whisperq.evaluation.loads import Workload, plan_loads
from whisperq.evaluation.spec import EvaluationSpec
from whisperq.options import Budget, DecisionOptions, SearchOptions
from whisperq.quantization.build import Outcome, Quantized, Quantizer, Search
from whisperq.quantization.recipes import AUTO, Recipe, parse_recipe
from whisperq.quantization.search.plans import Goal, Plan, choose, trade_offs
from whisperq.reporting.folder import report_on
from whisperq.reporting.report import Report
from whisperq.runtimes import Variant, runtime_of
from whisperq.scoring.rows import Row
from whisperq.system.progress import log

CONFIRMING_CLIPS = 400  # enough to rule out rare runaways
_SEARCH_CLIPS = 8
_MORE_CLIPS = " More clips (--data, --limit) would settle it."
_MORE_BUDGET = " Raise the budget or --max-size, or keep float."
_CAUTION = 4  # the second choice may diverge this many times less


def refuse_without_auto(**options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} steers the search. Pass --recipe auto, or drop it.")


class AutoRecipe:
    """`compare` takes its `recipe`, and judges it among the other rows. `quantize` has it `build_confirmed`."""

    def __init__(self, baseline: Variant, options: SearchOptions, budget: Budget, pruned: bool = False) -> None:
        """`baseline` is the float model, placed where the result is to run."""
        if runtime_of(baseline).own_format:
            raise InputError(
                f"--recipe auto cannot search in {baseline.runtime}. Put onnx first in --runtime, or name a recipe."
            )
        self._baseline, self._budget, self._shape = baseline, budget, baseline.checkpoint.shape
        self._goal, self._pruned = Goal.of(baseline.checkpoint, options, budget), pruned

    def recipe(self, quantizer: Quantizer, folder: Path) -> Recipe:
        """A resumed run takes the one that `folder` was built from, and need not search again."""
        heading, earlier = self._goal.heading(self._baseline.device), Record.read(folder).recipe
        if earlier and earlier.yaml.startswith(heading):
            recipe = parse_recipe(AUTO, earlier.yaml, self._shape, str(folder))
            if quantizer.already_built(recipe, folder):
                return recipe
        return self._search(quantizer)[AUTO].recipe(self._shape, heading)

    def build_confirmed(self, quantizer: Quantizer, unseen: ClipSet, out: Path) -> Quantized:
        """The plans are frozen before any is scored, and are scored once: retrying until one passes proves nothing."""
        plans, baseline = self._search(quantizer), replace(self._baseline, label=FLOAT)
        # The work is done beside `out`, which has room for checkpoints where the temporary folder may not.
        with staged_folder(out) as stage, TemporaryDirectory(dir=stage) as work:
            built = self._build_working(quantizer, plans, Path(work))
            models = [replace(baseline, model=open_checkpoint(own.folder), label=name) for name, own in built.items()]
            workload = Workload(unseen, plan_loads(1), quantizer.seed)
            spec = EvaluationSpec(
                out=Path(work), budget=self._budget, decision=DecisionOptions(until_decided=True, settle_all=True)
            )
            report = report_on([baseline, *models], workload, spec)
            row, outcome = pick([report[name] for name in built], report)
            for path in built[row.name].folder.iterdir():
                shutil.move(path, stage)
        widths = {block.name: bits for block, bits in plans[row.name].widths.items()}
        text = _describe(row, outcome, plans[row.name].summary, report)
        return replace(built[row.name], folder=out, search=Search(outcome, text, row.name, widths, report))

    def _build_working(self, quantizer: Quantizer, plans: dict[str, Plan], work: Path) -> dict[str, Quantized]:
        built, failures = {}, []
        for name, plan in plans.items():
            try:
                built[name] = quantizer.build(replace(plan.recipe(self._shape), pruned=self._pruned), work / name)
            except BrokenCheckpointError as error:
                log.warning("The plan with %s is dropped. %s", plan.summary, error)
                failures.append(error)
        if not built:
            raise BrokenCheckpointError(
                "No plan that the search found gives a working model, so nothing was saved. "
                "Raise --max-size, lower --max-wer-increase, or keep float."
            ) from failures[-1]
        return built

    def _search(self, quantizer: Quantizer) -> dict[str, Plan]:
        """The best plan for the goal, and then a more cautious one where there is one."""
        import torch

        from whisperq.quantization.search.sensitivity import measure_sensitivity

        base, goal, examples = quantizer.base, self._goal, quantizer.calibration(quantizer.text).examples
        torch.set_num_threads(self._baseline.threads)
        sample = examples[:: max(1, len(examples) // _SEARCH_CLIPS)][:_SEARCH_CLIPS]
        sensitivity = measure_sensitivity(base, sample, quantizer.device)
        hardware = hardware_of(self._baseline.device, self._baseline.threads) or GPUS["a100"]
        plans = trade_offs(base, sensitivity, hardware)
        best = choose(plans, goal, goal.max_millinats)
        cautious = choose(plans, goal, best.estimated_millinats / _CAUTION)
        log.info("The search chose %s.", best.summary)
        safer = cautious.estimated_millinats < best.estimated_millinats
        return {AUTO: best} | ({f"{AUTO}-cautious": cautious} if safer else {})


def pick(rows: Sequence[Row], report: Report) -> tuple[Row, Outcome]:
    """The first row whose accuracy is proven, or else the one that lost least."""
    if held := next((row for row in rows if row.accuracy == "holds"), None):
        return held, "confirmed"
    near = [row for row in rows if row.accuracy != "hurts" and (row.error_delta or 0) <= report.scoring.budget]
    if near or report.scoring.unusable:
        return (near or rows)[0], "unconfirmed"
    return min(rows, key=lambda row: row.error_delta or 0), "missed"


def _describe(row: Row, outcome: Outcome, summary: str, report: Report) -> str:
    scoring = report.scoring
    change = "unknown" if row.error_delta is None else f"{row.error_delta:+.2f}"
    change += f" (up to {row.worst_case_points:+.2f})" if row.worst_case_points is not None else ""
    metric = "disagreement" if scoring.metric == "disagreement" else f"change in {scoring.metric.upper()}"
    opening, advice = {
        "confirmed": (f"Saved {row.name}, which meets the budget", ""),
        "unconfirmed": (f"Saved {row.name}, but these clips cannot confirm that it meets the budget", _MORE_CLIPS),
        "missed": (f"No recipe that was found meets the budget. Saved the nearest, {row.name}", _MORE_BUDGET),
    }[outcome]
    advice = f" {scoring.unusable}" if scoring.unusable else advice
    return (
        f"{opening}. It has {summary}. Its {metric} on {scoring.clips} unseen clips is {change} points, "
        f"against a budget of {scoring.budget:.3g}.{advice}"
    )
