"""The commands that look and write nothing: `inspect`, `explain` and `profile`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import whisperq
from whisperq.cli import options as o
from whisperq.diagnose.hardware import GPUS
from whisperq.options import SOURCES, Placement, ReadingOptions
from whisperq.system.progress import say

_CARDS = f"{', '.join(GPUS)}; or, measured here, this or cpu."
Style = Annotated[Literal["text", "json"], Option("--format", metavar="text|json", help="For people, or for programs.")]


@o.flags(Placement, only=["threads"])
def explain(
    model: o.Model,
    gpu: Annotated[str, Option(metavar="CARD[,CARD]", help=_CARDS)] = "this",
    price_per_hour: Annotated[
        str | None, Option(metavar="PRICE[,PRICE]", help="Of each card. Gives the least cost of 1,000 hours of audio.")
    ] = None,
    measured_ms: Annotated[
        float | None, Option(metavar="MS", help="Your time for float, on the first card at the smallest batch size.")
    ] = None,
    batch_size: Annotated[str, Option(metavar="N[,N]", help="Clips decoded together.")] = "1,32",
    tokens: Annotated[int, Option(metavar="N", help="Tokens written for each clip.")] = 30,
    style: Style = "text",
    **options: Any,
) -> None:
    """Estimate which scheme can pay on which card, and by how much at most."""
    from whisperq.diagnose.conclusion import render_explanation

    sizes = o.numbers(batch_size, "--batch-size") or ()
    options["price_per_hour"] = o.numbers(price_per_hour, "--price-per-hour", float)
    result = whisperq.explain(model, gpu, measured_ms=measured_ms, batch_size=sizes, tokens=tokens, **options)
    say(json.dumps(asdict(result), indent=2) if style == "json" else render_explanation(result))


@o.flags(ReadingOptions, Placement, only=["language", "device", "threads", "channel", "track"])
def profile(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Whisper, or any transformers encoder-decoder.")],
    text: Annotated[str | None, Option(metavar="T", help="The input of a text model.  [default: a sentence]")] = None,
    audio: Annotated[
        Path | None, Option(metavar="FILE", help="The input of a speech model.  [default: a demo clip]")
    ] = None,
    max_tokens: Annotated[int, Option(metavar="N", help="The token limit. Use your own script's.")] = 200,
    style: Style = "text",
    **options: Any,
) -> None:
    """Find out why a model is slow in transformers."""
    from whisperq.diagnose.profile import render_profile

    result = whisperq.profile(models, text=text, audio=audio, max_tokens=max_tokens, **options)
    say(json.dumps(asdict(result), indent=2) if style == "json" else render_profile(result))


@o.flags(ReadingOptions)
def inspect(
    src: Annotated[str, Argument(metavar="SRC", help=f"{SOURCES}.")],
    style: Style = "text",
    **options: Any,
) -> None:
    """Show what whisperq understands of some data, and what is wrong with it. Its JSON is one line a clip."""
    found = whisperq.inspect(src, **options)
    as_json = (json.dumps(asdict(clip), ensure_ascii=False) for clip in found.clips)
    for line in as_json if style == "json" else _summary(found):
        say(line)


def _summary(found: "whisperq.Inspection") -> list[str]:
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
