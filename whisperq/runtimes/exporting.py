"""The `export` job."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.checkpoint.programs import PREPROCESSOR
from whisperq.data.manifests import read_manifest
from whisperq.decoding.engine import Execution
from whisperq.errors import InputError, WhisperqError, did_you_mean
from whisperq.files import PathLike, check_output_folder
from whisperq.runtimes import open_model, sample_clip
from whisperq.runtimes.settings import RUNTIMES, choose_settings
from whisperq.staging import staged_folder

_UNLIKE, _ALIKE = 0.5, 0.8  # shares of characters in common


@dataclass(frozen=True)
class Export:
    folder: Path
    execution: Execution
    size_bytes: int
    sample_text: str  # what the reloaded export heard in a demo clip


def export(
    model: PathLike,
    to: str = "onnx",
    *,
    out: PathLike,
    base_model: PathLike | None = None,
    model_filename: str | None = None,
    calibration: PathLike | None = None,
    overwrite: bool = False,
) -> Export:
    """Saves the model for a runtime, with the checkpoint's own integers, and proves that the result runs.

    `model_filename` is for executorch and ggml. `calibration` is audio for the 4-bit head of a ggml q4_0 file.
    """
    targets = [name for name, runtime in RUNTIMES.items() if runtime.exports]
    if to not in targets:
        raise InputError(f"There is no export to '{to}'.{did_you_mean(to, targets)} Choose from: {', '.join(targets)}.")
    checkpoint, out = open_checkpoint(model, base_model), Path(out)
    bits = {scheme.weights.bits for scheme in checkpoint.weights.schemes.values()}
    settings = choose_settings(checkpoint, to, "cpu")
    options: dict[str, Any] = {}
    if model_filename is not None:
        options["model_filename"] = _checked_name(model_filename, to, getattr(settings.module, "MODEL_FILE", ""))
    if calibration is not None:
        if (to, bits) != ("ggml", {4}):
            raise InputError("--calibration is only for the 4-bit head of a W4A16 model in ggml. Drop it.")
        options["calibration"] = calibration
    check_output_folder(out, overwrite, [checkpoint.folder, model, base_model, calibration])
    with staged_folder(out) as stage:
        settings.module.export(checkpoint, stage, **options)
        try:
            reloaded = open_model(open_checkpoint(stage), settings)
            text = reloaded.transcribe(sample_clip(), "en", max_tokens=64).text
        except InputError as error:
            raise WhisperqError(f"The export does not run, so it was not kept: {error}") from error
        _check_heard(text, checkpoint)
        size = reloaded.checkpoint.size_bytes
    return Export(out, reloaded.execution, size, text)


def _check_heard(text: str, source: Checkpoint) -> None:
    """A model that was tuned away from English may fail the clip by itself, so the source gets the same test."""
    [said] = (
        entry.text for entry in read_manifest(sample_clip().with_name("metadata.csv")) if entry.path() == sample_clip()
    )

    def likeness(heard: str) -> float:
        return SequenceMatcher(None, heard.lower(), str(said).lower()).ratio()

    if likeness(text) < _UNLIKE:
        reference = open_model(source, choose_settings(source, "onnx", "cpu"))
        if likeness(expected := reference.transcribe(sample_clip(), "en", max_tokens=64).text) > _ALIKE:
            raise WhisperqError(
                f"The export hears {text!r} where its checkpoint hears {expected!r}, so it was not kept."
            )


def _checked_name(name: str, target: str, usual: str) -> str:
    if not usual:
        raise InputError(f"A {target} export has fixed file names. Drop --model-filename.")
    if not re.fullmatch(rf"\w[\w.+-]*\{Path(usual).suffix}", name) or name == PREPROCESSOR:
        raise InputError(f"--model-filename must be a plain file name such as {usual}, not '{name}'.")
    return name
