"""The commands that quantize and measure."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import whisperq
from whisperq.cli import options as o
from whisperq.decoding.techniques import Techniques
from whisperq.options import (
    Budget,
    CalibrationOptions,
    DataOptions,
    DecisionOptions,
    Placement,
    RunOptions,
    SearchOptions,
    TrafficOptions,
)
from whisperq.reporting.report import Report
from whisperq.system.progress import log, say

_RECIPES = "w8a8, w4a16, w8a16, fp8, auto, stock-w4a16, rtn-w4a16 (and -w8a8), or the path of an llm-compressor YAML"
_VARIANT = "[NAME=]MODEL[,runtime=R][,quantization=fp8], or [NAME=]URL[,served-model=M][,key-env=NAME]"
_JUDGING = Budget, DecisionOptions, TrafficOptions, RunOptions


@o.flags(CalibrationOptions, SearchOptions, DataOptions, Placement, Techniques, *_JUDGING)
def compare(
    model: o.Model,
    data: o.Data,
    out: o.Out,
    recipe: Annotated[
        list[str] | None,
        Option(metavar="R", help=f"{_RECIPES}. Repeat it for more.  [default: w8a8, w4a16; on a GPU, fp8 too]"),
    ] = None,
    base_model: o.BaseModel = None,
    runtime: o.Runtimes = None,
    batch_size: o.BatchSizes = None,
    require: o.Require = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Quantize a model several ways, and say which pays off."""
    options |= o.given(recipes=recipe, batch_size=o.numbers(batch_size, "--batch-size"), base_model=base_model)
    options |= _settling(require, options["until_decided"] is not False)
    show(whisperq.compare(model, data=data, out=out, runtime=runtime, overwrite=overwrite, **options), out, require)


@o.flags(CalibrationOptions, DataOptions, SearchOptions, Budget, Placement)
def quantize(
    model: o.Model,
    recipe: Annotated[str, Option(metavar="R", help=f"{_RECIPES}.")],
    out: o.Out,
    base_model: o.BaseModel = None,
    data: Annotated[
        str | None, Option(metavar="SRC", help="For auto: audio to confirm on.  [default: the rest of --calibration]")
    ] = None,
    runtime: o.Runtime = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Make one compressed-tensors checkpoint. The data, limit and runtime are for --recipe auto."""
    options |= o.given(base_model=base_model, data=data, runtime=runtime)
    result = whisperq.quantize(model, recipe, out=out, overwrite=overwrite, **options)
    if result.search:
        from whisperq.reporting.answer import answers
        from whisperq.reporting.terminal import paragraph, render_evidence

        say(f"{render_evidence(answers(result.search.report)[0])}\n\n{paragraph(result.search.text)}\n")
    sizes = f"{result.size_bytes / 1e6:.1f} MB against {result.float16_bytes / 1e6:.1f} in float16"
    say(f"{out}: {result.scheme}, {sizes}")
    if result.search and result.search.outcome == "missed":
        raise Exit(3)


@o.flags(DataOptions, Placement, Techniques, *_JUDGING)
def evaluate(
    baseline: Annotated[str, Argument(metavar="BASELINE", help=f"The float model: {_VARIANT}")],
    data: o.Data,
    out: o.Out,
    candidates: Annotated[list[str] | None, Argument(metavar="[CANDIDATE]...", help=f"Each: {_VARIANT}")] = None,
    base_model: o.BaseModel = None,
    runtime: o.Runtimes = None,
    batch_size: o.BatchSizes = None,
    concurrency: Annotated[str, Option(metavar="N[,N]", help="For servers: requests in flight.")] = "1",
    require: o.Require = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Measure models against a baseline, and give each a verdict."""
    sizes, levels = o.numbers(batch_size, "--batch-size"), o.numbers(concurrency, "--concurrency")
    options |= o.given(batch_size=sizes, concurrency=levels, base_model=base_model, runtime=runtime)
    options |= _settling(require, options["until_decided"])
    report = whisperq.evaluate(baseline, candidates or (), data=data, out=out, overwrite=overwrite, **options)
    show(report, out, require)


def _settling(require: str | None, stops: bool | None) -> dict[str, bool]:
    """A gate on every candidate must not fail for one that the run had no other reason to finish."""
    return {"settle_all": True} if require == "holds" and stops else {}


def show(report: Report, out: Path, require: str | None) -> None:
    from whisperq.reporting.terminal import render_terminal

    log.info("The full report is in %s\n", out / "report.html")
    say(render_terminal(report))
    if require and not (report.holds if require == "holds" else report.pays_off):
        rows = [f"{row.name} ({row.accuracy})" for row in report.tested if row.accuracy != "holds"]
        failing = ", ".join([*rows, *(f"{name} (broken)" for name in report.dropped)])
        cause = f": {failing or 'there is no candidate'}" if require == "holds" else ""
        log.error("--require %s was not met%s.", require, cause)
        raise Exit(3)
