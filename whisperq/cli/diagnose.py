"""The commands that say why: `explain` and `profile`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import whisperq
from whisperq.cli import options as o

_CARDS = "a100, a100-pcie, a100-40gb, h100, h100-pcie, h200, l4 or t4; or, measured here, this or cpu."


Style = Annotated[o.Style, Option("--format", help="For people, or for programs.")]


def explain(
    model: o.Model,
    gpu: Annotated[str, Option(metavar="CARD", help=_CARDS)] = "this",
    measured_ms: Annotated[
        float | None, Option(metavar="MS", help="Your time for float, at the smallest batch size.")
    ] = None,
    batch_size: Annotated[str, Option(metavar="N[,N]", help="Clips decoded together.")] = "1,32",
    tokens: Annotated[int, Option(metavar="N", help="Tokens written for each clip.")] = 30,
    threads: o.Threads = None,
    style: Style = o.Style.TEXT,
) -> None:
    """Estimate what quantization could save on a card."""
    from whisperq.reporting.diagnoses import render_explanation

    sizes = o.numbers(batch_size, "--batch-size") or ()
    result = whisperq.explain(model, gpu, measured_ms=measured_ms, batch_size=sizes, tokens=tokens, threads=threads)
    print(json.dumps(asdict(result), indent=2) if style == o.Style.JSON else render_explanation(result))


def profile(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Whisper, or any transformers encoder-decoder.")],
    text: Annotated[str | None, Option(metavar="T", help="The input of a text model.  [default: a sentence]")] = None,
    audio: Annotated[
        Path | None, Option(metavar="FILE", help="The input of a speech model.  [default: a demo clip]")
    ] = None,
    language: o.Language = None,
    max_tokens: Annotated[int, Option(metavar="N", help="The token limit. Use your own script's.")] = 200,
    device: o.Device = None,
    threads: o.Threads = None,
    style: Style = o.Style.TEXT,
) -> None:
    """Find out why a model is slow in transformers."""
    from whisperq.reporting.diagnoses import render_profile

    result = whisperq.profile(
        models, text=text, audio=audio, language=language, max_tokens=max_tokens, device=device, threads=threads
    )
    print(json.dumps(asdict(result), indent=2) if style == o.Style.JSON else render_profile(result))
