"""The `transcribe` command."""

import json
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from typer import Argument, Exit, Option

import whisperq
from whisperq.audio.cautions import counting_warnings
from whisperq.cli import options as o
from whisperq.decoding import Transcript
from whisperq.errors import InputError, check_positive
from whisperq.options import DecodingOptions, Placement
from whisperq.system.files import check_output_file, write_text
from whisperq.system.printing import say
from whisperq.system.progress import log
from whisperq.system.staging import sole_writer_of
from whisperq.techniques.table import TECHNIQUES

_FORMATS = "txt and json are one line for each file. In txt, a file that fails gets an empty line."
_TEXT = (".srt", ".vtt", ".jsonl")
_INCOMPLETE = {
    "max_tokens": "it reached the token limit",
    "repetition_guard": "it began to loop, and the repetition guard stopped it",
    "timeout": "it ran out of time",
    "cut_short": "only the audio that is there was heard",
}
Format = Literal["txt", "json", "srt", "vtt"]


@o.flags(DecodingOptions, Placement, *TECHNIQUES)
def transcribe(
    model: o.Model,
    audio: Annotated[list[Path], Argument(metavar="AUDIO...", help="Audio files of any length.")],
    style: Annotated[Format, Option("--format", metavar="|".join(get_args(Format)), help=_FORMATS)] = "txt",
    out: Annotated[
        Path | None, Option(metavar="PATH", help="A file to write, or a folder for several files' subtitles.")
    ] = None,
    base_model: o.BaseModel = None,
    runtime: o.Runtime = None,
    batch_size: Annotated[int, Option(metavar="N", help="Decode N windows together, of one file or several.")] = 1,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files that --out names.")] = False,
    **options: Any,
) -> None:
    """Turn audio files into text or subtitles."""
    check_positive(batch_size=batch_size)
    decoding = DecodingOptions(**{each.name: options.pop(each.name) for each in DecodingOptions.options()})
    from whisperq.audio.containers import check_not_media

    models = {Path(name).resolve() for name in (model, base_model, *options.values()) if name and type(name) is str}
    subtitles = style in ("srt", "vtt")
    places = _subtitle_files(audio, out, style) if subtitles else [out] * len(audio)
    for path in filter(None, dict.fromkeys(places)):
        check_output_file(path, overwrite, audio)
        check_not_media(path)
        if path.is_file() and path.resolve().parent in models and path.resolve().suffix not in _TEXT:
            raise InputError(f"--out {path} is a part of a model, which is never replaced. Name another file.")
    if not any(path.is_file() for path in audio):
        raise InputError(f"{audio[0]} is not a file. Name audio files, as in calls/*.wav.")
    whole = None if subtitles and audio[1:] else places[0]  # the one file that takes everything
    with sole_writer_of(whole) if whole else nullcontext(), counting_warnings():
        if whole:
            check_output_file(whole, overwrite)  # another run may have just finished it
        loaded = whisperq.load(model, runtime, base_model=base_model, batch_size=batch_size, **options)
        if loaded.execution.kernels == "emulated":
            log.warning("%s is computed in float here, so its speed means nothing.", loaded.execution.scheme)
        decoding = replace(decoding, timestamps=decoding.timestamps or subtitles)
        results = loaded.transcribe_many(audio, batch_size=batch_size, **vars(decoding))
        done, failed, incomplete = [], 0, False
        for result, place in zip(results, places, strict=True):
            _comment_on(result)
            if isinstance(result, InputError):
                failed += 1
                if style != "txt" or not audio[1:]:  # only plain lines do not name their file, and have to line up
                    continue
            else:
                incomplete |= result.stop_reason != "eos"
            done.append("\n" if isinstance(result, InputError) else _render(result, style))
            if place is None:
                say(done[-1], end="")
            elif not whole:
                with sole_writer_of(place):
                    check_output_file(place, overwrite)
                    write_text(place, done.pop())
        if whole and failed < len(audio):
            write_text(whole, "".join(done))
    if failed or incomplete:
        raise Exit(1 if failed < len(audio) else InputError.exit_status)


def _comment_on(result: Transcript | InputError) -> None:
    if isinstance(result, InputError):
        log.error("%s", result)
    elif result.stop_reason != "eos":
        log.error("The text of %s is incomplete: %s.", result.file, _INCOMPLETE[result.stop_reason])
    elif not result.text:
        log.warning("%s holds no speech.", result.file)


def _render(result: Transcript, style: Format) -> str:
    if style in ("srt", "vtt"):
        return result.to_srt() if style == "srt" else result.to_vtt()
    line = json.dumps(result.to_json(), ensure_ascii=False) if style == "json" else " ".join(result.text.split())
    return line + "\n"


def _subtitle_files(audio: list[Path], out: Path | None, style: Format) -> list[Path | None]:
    if not audio[1:] and not (out and out.is_dir()):
        return [out]
    if out is None or (out.suffix.lower() == f".{style}" and not out.is_dir()):
        raise InputError(f"Each recording needs an {style} file of its own. Pass --out with a folder.")
    name, count = Counter(path.stem.casefold() for path in audio).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} recordings would be written to {name}.{style}. Rename them, or run them apart.")
    return [out / f"{path.stem}.{style}" for path in audio]
