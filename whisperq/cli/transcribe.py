"""The `transcribe` command."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import whisperq
from whisperq.cli import options as o
from whisperq.errors import InputError, check_positive
from whisperq.files import check_output_file, write_text
from whisperq.progress import log

_CUT_SHORT = {
    "max_tokens": "reached the token limit",
    "repetition_guard": "began to loop, and the repetition guard stopped it",
    "timeout": "ran out of time",
}


class Format(StrEnum):
    TXT = "txt"
    JSON = "json"


def transcribe(
    model: o.Model,
    audio: Annotated[list[Path], Argument(metavar="AUDIO...", help="Audio files of any length.")],
    style: Annotated[Format, Option("--format", help="One line for each file.")] = Format.TXT,
    out: Annotated[Path | None, Option(metavar="PATH", help="Write to this file, not to standard output.")] = None,
    language: o.Language = None,
    base_model: o.BaseModel = None,
    timestamps: Annotated[bool, Option("--timestamps", help="Let the model time the JSON's segments.")] = False,
    max_tokens: Annotated[int | None, Option(metavar="N", help="Most tokens for each 30 s window.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Most time for each file, or batch.")] = None,
    runtime: o.Runtime = None,
    runtime_python: o.RuntimePython = None,
    device: o.Device = None,
    threads: o.Threads = None,
    batch_size: Annotated[int, Option(metavar="N", help="Decode N windows of similar length together.")] = 1,
    fold: o.Fold = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file that --out names.")] = False,
) -> None:
    """Turn audio files into text."""
    check_positive(batch_size=batch_size, max_tokens=max_tokens, timeout=timeout)
    if out:
        check_output_file(out, overwrite, audio)
    if not any(path.is_file() for path in audio):
        raise InputError(f"{audio[0]} is not a file. Name audio files, as in calls/*.wav.")
    loaded = whisperq.load(
        model,
        runtime,
        base_model=base_model,
        device=device,
        threads=threads,
        fold=fold,
        batch_size=batch_size,
        runtime_python=runtime_python,
    )
    if loaded.execution.kernels == "emulated":
        log.warning("%s is computed in float here, so its speed means nothing.", loaded.execution.scheme)

    lines = []
    for result in loaded.transcribe_many(
        audio, language, batch_size=batch_size, timestamps=timestamps, max_tokens=max_tokens, timeout=timeout
    ):
        if isinstance(result, InputError):
            log.error("%s", result)
            continue
        if result.stop_reason != "eos":
            log.warning("%s %s. Its text may be incomplete.", result.file, _CUT_SHORT[result.stop_reason])
        lines.append(
            json.dumps(result.to_json(), ensure_ascii=False) if style == "json" else " ".join(result.text.split())
        )
        if not out:
            print(lines[-1], flush=True)
    if out and lines:
        write_text(out, "".join(f"{line}\n" for line in lines))
    if len(lines) < len(audio):
        raise Exit(1 if lines else InputError.exit_status)
