"""The commands that hand a result to other people: `report` and `publish`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import whisperq
from whisperq.cli import options as o
from whisperq.progress import log


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders that compare or evaluate wrote.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write.  [default: for one run, its own]")
    ] = None,
    max_wer_increase: Annotated[float | None, Option(metavar="POINTS", help="Another accuracy budget.")] = None,
    max_disagreement: Annotated[float | None, Option(metavar="PERCENT", help="The same, with no transcripts.")] = None,
    price_per_hour: Annotated[
        list[float] | None,
        Option(metavar="PRICE", help="Gives the cost of 1,000 hours of audio. Repeat it for each run."),
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Render saved runs again, or several side by side."""
    from whisperq.reporting.terminal import render_side_by_side, render_terminal

    result = whisperq.report(
        folders,
        out=out,
        max_wer_increase=max_wer_increase,
        max_disagreement=max_disagreement,
        price_per_hour=price_per_hour or None,
        overwrite=overwrite,
    )
    log.info(
        "%s\n", f"Wrote {result.folder / 'report.html'}" if result.folder else "To get this as a page, pass --out DIR."
    )
    print(render_side_by_side(result.runs) if result.runs[1:] else render_terminal(result.runs[0]))


def publish(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="A folder from quantize, compare or export.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="OWNER/NAME on the Hub.")],
    report: Annotated[Path | None, Option(metavar="DIR", help="An evaluation of these weights, for the card.")] = None,
    private: Annotated[bool, Option("--private", help="Make the repository private.")] = False,
    revision: Annotated[str | None, Option(metavar="BRANCH", help="Made if it is missing.  [default: main]")] = None,
    create_pr: Annotated[bool, Option("--create-pr", help="Open a pull request, and leave the branch alone.")] = False,
    base_model: Annotated[
        str | None, Option(metavar="HUB_ID", help="The float model's Hub id, if it was quantized from a folder.")
    ] = None,
    license: Annotated[
        str | None, Option(metavar="ID", help="As the Hub spells it.  [default: the base model's]")
    ] = None,
    dataset_name: Annotated[
        str | None, Option(metavar="TEXT", help="What the card calls the report's audio, if that was local.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Write the card and list the files, with no network.")] = False,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="Where to save the card.  [default for --dry-run: CHECKPOINT/README.md]"),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace another model on the main branch, or a card that was edited.")
    ] = False,
) -> None:
    """Upload a checkpoint or an export, with a model card."""
    result = whisperq.publish(
        checkpoint,
        repo_id,
        report=report,
        private=private,
        revision=revision,
        create_pr=create_pr,
        base_model=base_model,
        license=license,
        dataset_name=dataset_name,
        dry_run=dry_run,
        out=out,
        overwrite=overwrite,
    )
    for name, size in result.files.items():
        print(f"{size:>15,}  {name}")
    print(result.url or f"Nothing was uploaded. The card for {repo_id} is in {result.card_path}")
