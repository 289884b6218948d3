"""The `export` job."""

from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from whisperq.checkpoint import Checkpoint, Record, open_checkpoint
from whisperq.checkpoint.output import check_output_folder, staged_folder
from whisperq.checkpoint.record import Settings
from whisperq.data.readers.manifests import read_manifest
from whisperq.decoding import Execution
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.techniques import TECHNIQUES, Techniques, ThinningOptions
from whisperq.errors import InputError, WhisperqError, did_you_mean
from whisperq.options import ExportOptions, PathLike, Placement, takes_keywords
from whisperq.runtimes import EXPORTERS, Variant, find_model, open_model, place
from whisperq.runtimes.placing import as_flags, with_stored
from whisperq.system.files import sample_clip
from whisperq.system.progress import log

_UNLIKE, _ALIKE = 0.5, 0.8  # shares of characters in common


@dataclass(frozen=True)
class Export:
    folder: Path
    execution: Execution
    size_bytes: int
    sample_text: str  # what the reloaded export heard in a demo clip
    techniques: dict[str, Any] = field(default_factory=dict)  # that it stores, by option


@takes_keywords
def export(
    model: PathLike,
    to: str = "onnx",
    *,
    out: PathLike,
    base_model: PathLike | None = None,
    options: ExportOptions,
    thinning: ThinningOptions,
    overwrite: bool = False,
) -> Export:
    """Saves the model for a runtime, with the checkpoint's own integers, and proves that the result runs.

    `model_filename` is for executorch and ggml. `calibration` is audio for the 4-bit head of a ggml q4_0 file.
    `fold` and `merge` are stored, so that the export runs with them.
    """
    if to not in EXPORTERS:
        raise InputError(
            f"There is no export to '{to}'.{did_you_mean(to, EXPORTERS)} Choose from: {', '.join(EXPORTERS)}."
        )
    checkpoint, out = find_model(model, base_model), Path(out)
    checkpoint.weights  # noqa: B018 (it refuses an export)
    variant = place(
        Variant(checkpoint, to, techniques=_carried(Techniques(**vars(thinning)), checkpoint, to)), Placement("cpu")
    )
    inherited = checkpoint.record.stored
    settings = Settings(
        techniques=variant.settings, language=inherited.language, languages=inherited.languages, prompt=inherited.prompt
    )
    EXPORTERS[to].check_export(checkpoint, options)
    check_output_folder(out, overwrite, [checkpoint.folder, model, base_model, options.calibration])
    with staged_folder(out) as stage:
        EXPORTERS[to].export(checkpoint, stage, options)
        sinks = list(sinks_of(checkpoint)) if EXPORTERS[to].supports("fold") else None
        replace(Record.read(stage), sinks=sinks, settings=None if settings == Settings() else settings).write(stage)
        try:
            reloaded = open_model(replace(variant, model=open_checkpoint(stage)))
            text = reloaded.transcribe(sample_clip(), "en", max_tokens=64).text
        except InputError as error:
            raise WhisperqError(f"The export does not run, so it was not kept: {error}") from error
        _check_heard(text, checkpoint)
        size = reloaded.checkpoint.size_bytes
    return Export(out, reloaded.execution, size, text, variant.settings)


def _carried(asked: Techniques, checkpoint: Checkpoint, to: str) -> Techniques:
    """One that the target cannot carry is refused if the user asked for it, and left out if the checkpoint did."""
    carried = [name for name in TECHNIQUES if EXPORTERS[to].supports(name) and name != "draft"]
    if lacked := next((name for name in asked.settings if name not in carried), None):
        able = " or ".join(name for name, other in EXPORTERS.items() if other.supports(lacked))
        raise InputError(
            f"A {to} export {TECHNIQUES[lacked].lacking}, so it cannot carry "
            f"{as_flags({lacked: asked.settings[lacked]})}. Drop that, or pass --to {able}."
        )
    wanted = with_stored(Variant(checkpoint, to, techniques=asked)).techniques
    if lost := {name: setting for name, setting in wanted.settings.items() if name not in carried}:
        log.warning("%s stores %s, which this export cannot carry, and runs without.", checkpoint.name, as_flags(lost))
    return wanted.only(carried)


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
