"""The commands that write a folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import whisperq
from whisperq.cli import options as o
from whisperq.progress import log

if TYPE_CHECKING:
    from whisperq.evaluation.report import Report

_RECIPES = "w8a8, w4a16, w8a16, fp8, auto, stock-w4a16, rtn-w4a16 (and -w8a8), or the path of an llm-compressor YAML"
_VARIANT = "[NAME=]MODEL[,runtime=R][,quantization=fp8], or [NAME=]URL[,served-model=M]"


def compare(
    model: o.Model,
    data: o.Data,
    out: o.Out,
    calibration: o.Calibration = None,
    recipe: Annotated[
        list[str] | None, Option(metavar="R", help=f"{_RECIPES}. Repeat it for more.  [default: w8a8, w4a16, fp8]")
    ] = None,
    samples: o.Samples = None,
    calibration_text: o.CalibrationText = "model",
    objective: o.Objective = None,
    max_size: o.MaxSize = None,
    limit: o.Limit = None,
    language: o.Language = None,
    text_column: o.TextColumn = None,
    audio_column: o.AudioColumn = None,
    skip_bad: o.SkipBad = False,
    base_model: o.BaseModel = None,
    runtime: o.Runtimes = None,
    runtime_python: o.RuntimePython = None,
    device: o.Device = None,
    threads: o.Threads = None,
    batch_size: o.BatchSizes = None,
    fold: Annotated[int | None, Option(metavar="K", help="Also try folding by K. 0 is off.  [default: 16]")] = None,
    draft: o.Draft = None,
    draft_fold: o.DraftFold = None,
    max_wer_increase: o.MaxWerIncrease = None,
    max_disagreement: o.MaxDisagreement = None,
    price_per_hour: o.Price = None,
    require: o.Require = None,
    ray: o.Ray = None,
    timed_clips: o.TimedClips = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Quantize a model several ways, and say which pays off."""
    chosen = o.given(
        calibration=calibration, recipes=recipe, samples=samples, batch_size=o.numbers(batch_size, "--batch-size")
    )
    report = whisperq.compare(
        model,
        data=data,
        out=out,
        calibration_text=calibration_text,
        objective=objective,
        max_size=max_size,
        limit=limit,
        language=language,
        text_column=text_column,
        audio_column=audio_column,
        skip_bad=skip_bad,
        base_model=base_model,
        runtime=runtime,
        runtime_python=runtime_python,
        device=device,
        threads=threads,
        fold=fold,
        draft=draft,
        draft_fold=draft_fold,
        max_wer_increase=max_wer_increase,
        max_disagreement=max_disagreement,
        price_per_hour=price_per_hour,
        ray=ray,
        timed_clips=timed_clips,
        seed=seed,
        overwrite=overwrite,
        **chosen,
    )
    show(report, out, require)


def quantize(
    model: o.Model,
    recipe: Annotated[str, Option(metavar="R", help=f"{_RECIPES}.")],
    out: o.Out,
    calibration: o.Calibration = None,
    samples: o.Samples = None,
    calibration_text: o.CalibrationText = "model",
    language: o.Language = None,
    text_column: o.TextColumn = None,
    audio_column: o.AudioColumn = None,
    skip_bad: o.SkipBad = False,
    base_model: o.BaseModel = None,
    objective: o.Objective = None,
    max_size: o.MaxSize = None,
    max_wer_increase: o.MaxWerIncrease = None,
    max_disagreement: o.MaxDisagreement = None,
    data: Annotated[
        str | None, Option(metavar="SRC", help="For auto: audio to confirm on.  [default: the rest of --calibration]")
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="For auto: clips to confirm on.  [default: 150]")] = None,
    runtime: o.Runtime = None,
    runtime_python: o.RuntimePython = None,
    device: o.Device = None,
    threads: o.Threads = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Make one compressed-tensors checkpoint. The budgets, data and runtime are for --recipe auto."""
    result = whisperq.quantize(
        model,
        recipe,
        out=out,
        calibration_text=calibration_text,
        language=language,
        text_column=text_column,
        audio_column=audio_column,
        skip_bad=skip_bad,
        base_model=base_model,
        objective=objective,
        max_size=max_size,
        max_wer_increase=max_wer_increase,
        max_disagreement=max_disagreement,
        data=data,
        limit=limit,
        runtime=runtime,
        runtime_python=runtime_python,
        device=device,
        threads=threads,
        seed=seed,
        overwrite=overwrite,
        **o.given(calibration=calibration, samples=samples),
    )
    if result.search:
        from whisperq.reporting.terminal import paragraph, render_evidence

        print(render_evidence(result.search.report), paragraph(result.search.text), "", sep="\n\n", end="")
    print(
        f"{out}: {result.scheme}, {result.size_bytes / 1e6:.1f} MB against {result.float16_bytes / 1e6:.1f} in float16"
    )
    if result.search and result.search.outcome == "missed":
        raise Exit(3)


def evaluate(
    baseline: Annotated[str, Argument(metavar="BASELINE", help=f"The float model: {_VARIANT}")],
    data: o.Data,
    out: o.Out,
    candidates: Annotated[list[str] | None, Argument(metavar="[CANDIDATE]...", help=f"Each: {_VARIANT}")] = None,
    limit: o.Limit = None,
    language: o.Language = None,
    text_column: o.TextColumn = None,
    audio_column: o.AudioColumn = None,
    skip_bad: o.SkipBad = False,
    base_model: o.BaseModel = None,
    runtime: o.Runtimes = None,
    runtime_python: o.RuntimePython = None,
    device: o.Device = None,
    threads: o.Threads = None,
    batch_size: o.BatchSizes = None,
    concurrency: Annotated[str, Option(metavar="N[,N]", help="For servers: requests in flight.")] = "1",
    fold: o.Fold = None,
    draft: o.Draft = None,
    draft_fold: o.DraftFold = None,
    max_wer_increase: o.MaxWerIncrease = None,
    max_disagreement: o.MaxDisagreement = None,
    price_per_hour: o.Price = None,
    require: o.Require = None,
    ray: o.Ray = None,
    timed_clips: o.TimedClips = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Measure models against a baseline, and give each a verdict."""
    chosen = o.given(
        batch_size=o.numbers(batch_size, "--batch-size"), concurrency=o.numbers(concurrency, "--concurrency")
    )
    report = whisperq.evaluate(
        baseline,
        *candidates or (),
        data=data,
        out=out,
        limit=limit,
        language=language,
        text_column=text_column,
        audio_column=audio_column,
        skip_bad=skip_bad,
        base_model=base_model,
        runtime=runtime,
        runtime_python=runtime_python,
        device=device,
        threads=threads,
        fold=fold,
        draft=draft,
        draft_fold=draft_fold,
        max_wer_increase=max_wer_increase,
        max_disagreement=max_disagreement,
        price_per_hour=price_per_hour,
        ray=ray,
        timed_clips=timed_clips,
        seed=seed,
        overwrite=overwrite,
        **chosen,
    )
    show(report, out, require)


def export(
    model: o.Model,
    to: Annotated[str, Option(metavar="RUNTIME", help="onnx, ctranslate2, ggml or executorch")],
    out: o.Out,
    base_model: o.BaseModel = None,
    model_filename: Annotated[
        str | None, Option(metavar="NAME", help="For executorch and ggml.  [default: model.pte, ggml-model.bin]")
    ] = None,
    calibration: Annotated[
        str | None, Option(metavar="SRC", help="For W4A16 in ggml: audio to round the head on.  [default: demo]")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Save a model in a runtime's own format, with the checkpoint's own integers."""
    result = whisperq.export(
        model,
        to,
        out=out,
        base_model=base_model,
        model_filename=model_filename,
        calibration=calibration,
        overwrite=overwrite,
    )
    execution = result.execution
    log.info("Reloaded, it hears: %r", result.sample_text)
    size = f"{result.size_bytes / 1e6:.1f} MB"
    print(f"{out}: {execution.scheme} for {execution.runtime}, {size}, {execution.kernels} kernels")
    if execution.deviations:
        print(f"Beyond the checkpoint: {'; '.join(execution.deviations)}")


def show(report: "Report", out: Path, require: o.Gate | None) -> None:
    from whisperq.reporting.terminal import render_terminal

    log.info("The full report is in %s\n", out / "report.html")
    print(render_terminal(report), flush=True)
    if require and not report.pays_off:
        log.error("--require pays-off was not met.")
        raise Exit(3)
