"""The commands that run a model: `transcribe` and `serve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Argument, Exit, Option

import whisperq
from whisperq.cli import options as o
from whisperq.decoding import Model
from whisperq.decoding.techniques import TECHNIQUES, Techniques
from whisperq.errors import InputError, check_positive
from whisperq.options import DecodingOptions, Placement
from whisperq.serving.options import ServingOptions
from whisperq.system.cache import digest_of
from whisperq.system.files import is_stream
from whisperq.system.progress import log

if TYPE_CHECKING:
    from whisperq.batch.inputs import Input
    from whisperq.batch.outputs import Output

_AUDIO = "Audio files of any length, folders of them, or - for standard input."
_FORMATS = "txt and json are one line for each file. In txt, a file that fails gets an empty line."
_OUT = "A file, or a folder for a file each. Running it again does only what is new or changed."
_BATCH = "Decode N windows together, of one file or several.  [default: up to 8 on whisperq's kernels, or 1]"
_TEXT = (".srt", ".vtt", ".jsonl")
Format = Literal["txt", "json", "srt", "vtt"]


@o.flags(DecodingOptions, Placement, Techniques)
def transcribe(
    model: o.Model,
    audio: Annotated[list[str], Argument(metavar="AUDIO...", help=_AUDIO)],
    style: Annotated[Format, Option("--format", metavar="|".join(get_args(Format)), help=_FORMATS)] = "txt",
    out: Annotated[str | None, Option(metavar="PATH", help=_OUT)] = None,
    base_model: o.BaseModel = None,
    runtime: o.Runtime = None,
    batch_size: Annotated[int | None, Option(metavar="N", help=_BATCH)] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Do it all again, and replace what --out names.")] = False,
    **options: Any,
) -> None:
    """Turn audio files into text or subtitles."""
    from whisperq.batch.inputs import find_inputs
    from whisperq.batch.run import transcribe_all

    check_positive(batch_size=batch_size)
    decoding = DecodingOptions(**{each.name: options.pop(each.name) for each in DecodingOptions.options()})
    models = {Path(name).resolve() for name in (model, base_model, *options.values()) if name and type(name) is str}
    if out and (path := Path(out).resolve()).is_file() and path.parent in models and path.suffix not in _TEXT:
        raise InputError(f"--out {out} is a part of a model, which is never replaced. Name another file.")

    def load() -> Model:
        loaded = whisperq.load(model, runtime, base_model=base_model, batch_size=batch_size or 1, **options)
        if loaded.execution.kernels == "emulated":
            log.warning("%s is computed in float here, so its speed means nothing.", loaded.execution.scheme)
        return loaded

    inputs, of_folders = find_inputs(audio), any(map(os.path.isdir, audio))
    # What decides the text. A time limit or a thread may be added without doing it all again.
    chosen = vars(decoding) | {name: options[name] for name in TECHNIQUES} | {"timeout": None}
    settings = digest_of(os.path.realpath(model) if Path(model).exists() else model, style, sorted(chosen.items()))[:16]
    output = _output(inputs, of_folders, out, style, overwrite, settings)
    count = transcribe_all(inputs, output, load, decoding, style, batch_size)
    if of_folders or inputs[1:]:
        log.info("%s", count)
    if count.failed or count.incomplete:
        raise Exit(1 if count.failed < len(inputs) else InputError.exit_status)


def _output(
    inputs: "list[Input]", of_folders: bool, out: str | None, style: Format, overwrite: bool, settings: str
) -> "Output":
    from whisperq.batch.outputs import Folder, Lines, Output, Whole

    several, subtitles, path = of_folders or bool(inputs[1:]), style in ("srt", "vtt"), Path(out or "")
    lines_up = several and style == "txt"
    if out and (out.endswith(("/", os.sep)) or path.is_dir() or (of_folders and not (path.suffix or path.exists()))):
        return Folder(inputs, path, f".{style}", overwrite, settings)
    if several and subtitles:
        if not out or path.suffix.lower() == f".{style}":
            raise InputError(f"Each recording needs an {style} file of its own. Pass --out with a folder.")
        return Folder(inputs, path, f".{style}", overwrite, settings)
    if not out:
        return Output(inputs, lines_up)
    if several and not is_stream(path):
        return Lines(inputs, lines_up, path, overwrite, settings)
    return Whole(inputs, lines_up, path, overwrite)


@o.flags(ServingOptions, DecodingOptions, Placement, Techniques)
def serve(model: o.Model, base_model: o.BaseModel = None, runtime: o.Runtime = None, **options: Any) -> None:
    """Serve OpenAI's audio API over HTTP. WHISPERQ_API_KEY turns on a key."""
    whisperq.serve(model, runtime=runtime, base_model=base_model, **options)
