"""The `inspect` command."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import whisperq
from whisperq.cli import options as o

if TYPE_CHECKING:
    from whisperq.data.inspecting import Inspection


def inspect(
    src: Annotated[str, Argument(metavar="SRC", help=f"{o.SOURCES}.")],
    style: Annotated[o.Style, Option("--format", help="json is one line for each clip.")] = o.Style.TEXT,
    limit: Annotated[int | None, Option(metavar="N", help="Decode only a sample of N clips.")] = None,
    language: Annotated[str | None, Option(metavar="CODE", help="For audio that names no language.")] = None,
    text_column: o.TextColumn = None,
    audio_column: o.AudioColumn = None,
    seed: o.Seed = 0,
) -> None:
    """Show what whisperq understands of some data, and what is wrong with it."""
    found = whisperq.inspect(
        src, limit=limit, language=language, text_column=text_column, audio_column=audio_column, seed=seed
    )
    for line in (
        (json.dumps(asdict(clip), ensure_ascii=False) for clip in found.clips) if style == "json" else _summary(found)
    ):
        print(line)


def _summary(found: "Inspection") -> list[str]:
    clips = found.clips
    texts = [clip for clip in clips if clip.text is not None]
    facts = {
        "read as": found.kind,
        "clips": f"{len(clips):,}" + (f", a sample of {found.listed:,}" if found.listed > len(clips) else ""),
        "hours": f"{found.hours:,.2f} ({found.hours * 60:,.1f} minutes)",
        "transcribed": f"{len(texts):,}" + (f", such as {str(texts[0].text)[:70]!r}" if texts else ""),
        "languages": ", ".join(f"{code or 'not given'} ({count:,})" for code, count in found.languages.items()),
        "speakers": f"{len({clip.speaker for clip in clips} - {None}) or 'not given'}",
        "problems": f"{len(found.problems):,}",
    }
    lines = [found.source, *(f"  {name:<12}{value}" for name, value in facts.items())]
    return [*lines, *(f"Problem: {text}" for text in found.problems), *(f"Note: {text}" for text in found.cautions)]
