"""The commands that hand a result on: `export`, `report` and `publish`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import whisperq
from whisperq.cli import options as o
from whisperq.decoding.techniques import ThinningOptions
from whisperq.options import Budget, ExportOptions, PublishOptions
from whisperq.runtimes.placing import as_flags
from whisperq.runtimes.table import EXPORTERS
from whisperq.system.progress import log, say


@o.flags(ExportOptions, ThinningOptions)
def export(
    model: o.Model,
    to: Annotated[str, Option(metavar="RUNTIME", help=f"{', '.join(EXPORTERS)}.")],
    out: o.Out,
    base_model: o.BaseModel = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Save a model in a runtime's own format, with the checkpoint's own integers."""
    result = whisperq.export(model, to, out=out, base_model=base_model, overwrite=overwrite, **options)
    execution = result.execution
    log.info("Reloaded, it hears: %r", result.sample_text)
    size = f"{result.size_bytes / 1e6:.1f} MB"
    say(f"{out}: {execution.scheme} for {execution.runtime}, {size}, {execution.kernels} kernels")
    if result.techniques:
        say(f"It stores {as_flags(result.techniques)}.")
    if execution.deviations:
        say(f"Beyond the checkpoint: {'; '.join(execution.deviations)}")


@o.flags(Budget)
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders that compare or evaluate wrote.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write.  [default: for one run, its own]")
    ] = None,
    price_per_hour: Annotated[
        list[float] | None,
        Option(metavar="PRICE", help="Gives the cost of 1,000 hours of audio. Repeat it for each run."),
    ] = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Render saved runs again, or several side by side."""
    from whisperq.reporting.terminal import render_side_by_side, render_terminal

    result = whisperq.report(folders, out=out, price_per_hour=price_per_hour or None, overwrite=overwrite, **options)
    where = f"Wrote {result.folder / 'report.html'}" if result.folder else "To get this as a page, pass --out DIR."
    log.info("%s\n", where)
    say(render_side_by_side(result.runs) if result.runs[1:] else render_terminal(result.runs[0]))


@o.flags(PublishOptions)
def publish(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="DIR/best, a checkpoint or an export.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="OWNER/NAME on the Hub.")],
    **options: Any,
) -> None:
    """Upload a checkpoint or an export, with a model card."""
    result = whisperq.publish(checkpoint, repo_id, **options)
    for name, size in result.files.items():
        say(f"{size:>15,}  {name}")
    say(result.url or f"Nothing was uploaded. The card for {repo_id} is in {result.card_path}")
