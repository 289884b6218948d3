"""The `export` job."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path

from whisperq.checkpoint import Checkpoint, Record, open_checkpoint
from whisperq.checkpoint.output import check_output_folder, staged_folder
from whisperq.data.readers.manifests import read_manifest
from whisperq.decoding import Execution
from whisperq.decoding.sinks import sinks_of
from whisperq.errors import InputError, WhisperqError, did_you_mean
from whisperq.options import ExportOptions, PathLike, Placement, takes_keywords
from whisperq.runtimes import EXPORTERS, Variant, find_model, open_model, place
from whisperq.system.files import sample_clip
from whisperq.techniques.fold import Fold

_UNLIKE, _ALIKE = 0.5, 0.8  # shares of characters in common


@dataclass(frozen=True)
class Export:
    folder: Path
    execution: Execution
    size_bytes: int
    sample_text: str  # what the reloaded export heard in a demo clip


@takes_keywords
def export(
    model: PathLike,
    to: str = "onnx",
    *,
    out: PathLike,
    base_model: PathLike | None = None,
    options: ExportOptions,
    overwrite: bool = False,
) -> Export:
    """Saves the model for a runtime, with the checkpoint's own integers, and proves that the result runs.

    `model_filename` is for executorch and ggml. `calibration` is audio for the 4-bit head of a ggml q4_0 file.
    """
    if to not in EXPORTERS:
        raise InputError(
            f"There is no export to '{to}'.{did_you_mean(to, EXPORTERS)} Choose from: {', '.join(EXPORTERS)}."
        )
    checkpoint, out = find_model(model, base_model), Path(out)
    checkpoint.weights  # noqa: B018 (it refuses an export)
    variant = place(Variant(checkpoint, to), Placement("cpu"))
    EXPORTERS[to].check_export(checkpoint, options)
    check_output_folder(out, overwrite, [checkpoint.folder, model, base_model, options.calibration])
    with staged_folder(out) as stage:
        EXPORTERS[to].export(checkpoint, stage, options)
        if EXPORTERS[to].supports(Fold):
            replace(Record.read(stage), sinks=list(sinks_of(checkpoint))).write(stage)
        try:
            reloaded = open_model(replace(variant, model=open_checkpoint(stage)))
            text = reloaded.transcribe(sample_clip(), "en", max_tokens=64).text
        except InputError as error:
            raise WhisperqError(f"The export does not run, so it was not kept: {error}") from error
        _check_heard(text, checkpoint)
        size = reloaded.checkpoint.size_bytes
    return Export(out, reloaded.execution, size, text)


def _check_heard(text: str, source: Checkpoint) -> None:
    """A model that was tuned away from English may fail the clip by itself, so the source gets the same test."""
    said = {entry.path(): entry.text for entry in read_manifest(sample_clip().with_name("metadata.csv"))}[sample_clip()]

    def likeness(heard: str) -> float:
        return SequenceMatcher(None, heard.lower(), str(said).lower()).ratio()

    if likeness(text) < _UNLIKE:
        reference = open_model(place(Variant(source, "onnx"), Placement("cpu")))
        if likeness(expected := reference.transcribe(sample_clip(), "en", max_tokens=64).text) > _ALIKE:
            raise WhisperqError(
                f"The export hears {text!r} where its checkpoint hears {expected!r}, so it was not kept."
            )
