"""From a model's name to its files, and from a placed variant to a model that transcribes."""

import os
import re
from dataclasses import replace
from pathlib import Path

from whisperq.audio.silero import Silero
from whisperq.checkpoint import Checkpoint, Record, open_checkpoint
from whisperq.checkpoint.locate import full_name, locate
from whisperq.decoding import Engine, GreedyEngine, Model, Thinning
from whisperq.decoding.beam import BeamEngine
from whisperq.decoding.merging import SCHEDULE
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.speculative import Pairing, SpeculativeEngine
from whisperq.decoding.techniques import just
from whisperq.errors import InputError, first_line
from whisperq.options import PathLike
from whisperq.runtimes.bundles import Converter
from whisperq.runtimes.external import ExternalRuntime
from whisperq.runtimes.table import EXTERNAL_RUNTIMES, RUNTIMES, runtime_of, those_that
from whisperq.runtimes.variant import Variant


def find_model(model: PathLike, base_model: PathLike | None = None) -> Checkpoint:
    """Also takes the files that other programs wrote for one of the runtimes."""
    return open_checkpoint(model, base_model, [runtime.adopt for runtime in RUNTIMES.values()])


def find_external(model: PathLike) -> tuple[ExternalRuntime, Path] | None:
    """(the program, what it opens), for a file, a folder or a Hub id that such a program runs."""
    model = full_name(model)
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not path.exists():
        if not (isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model)) or path.suffix == ".bin":
            raise InputError(
                f"There is no file or folder '{model}'. Give a path, a Hub id such as Systran/faster-whisper-base, "
                "or a URL, and write each setting as ,key=value."
            )
        path = _fetched(model)
    found = ((runtime, runtime.find(path.absolute())) for runtime in EXTERNAL_RUNTIMES.values())
    return next(((runtime, opened) for runtime, opened in found if opened), None)


def _fetched(hub_id: str) -> Path:
    """With the weights, if they are an export's or an external runtime's."""
    from huggingface_hub import snapshot_download

    folder, commit = locate(hub_id, config_only=True)
    if Record.read(folder).target:
        return locate(hub_id)[0]
    if wanted := [name for runtime in EXTERNAL_RUNTIMES.values() for name in runtime.hub_files(folder)]:
        try:
            snapshot_download(hub_id, revision=commit, allow_patterns=wanted)
        except Exception as error:  # the Hub client and its HTTP library share no base class
            raise InputError(f"The Hub did not supply {hub_id} ({first_line(error)}). Check the connection.") from error
    return folder


def open_model(variant: Variant, levelled: bool = False) -> Model:
    runtime = runtime_of(variant)
    engine = runtime.open(variant)
    if runtime.steps:  # any other that has a technique reads it from the variant
        engine = _with_techniques(engine, variant)
    refusals, kind = {}, variant.device.partition(":")[0]
    able = those_that(lambda other: other.steps and kind in other.devices)  # our own loop has them all
    if not runtime.timestamps:
        refusals["timestamps"] = f"The {runtime.name} runtime has no timestamp rules. Use --runtime {able}."
    if not variant.checkpoint.vocabulary.timestamps:
        refusals["timestamps"] = (
            f"{variant.model.name} lost its timestamp tokens when its vocabulary was resized. Ask for plain text."
        )
    if not runtime.timeout:
        refusals["timeout"] = f"The {runtime.name} runtime has no time limit. Drop --timeout, or use --runtime {able}."
    if not (runtime.steps or runtime.word_times):
        refusals["words"] = f"The {runtime.name} runtime cannot time words. Use --runtime {able}."
    if not (runtime.steps or runtime.sampling):
        refusals["temperature"] = f"The {runtime.name} runtime cannot sample. Drop the temperature, or use {able}."
    model = Model(engine, variant.checkpoint, levelled, {**refusals, **engine.refusals})
    model.detector = Silero() if variant.techniques.vad else None
    return model


def _with_techniques(engine: Engine, variant: Variant) -> GreedyEngine:
    assert isinstance(engine, GreedyEngine)
    model, settings = variant.checkpoint, variant.settings
    fold, schedule = settings.get("fold"), (pruning := model.provenance.pruning) and pruning.merging
    engine.thinning = Thinning(
        fold, sinks_of(model) if fold else (), settings.get("merge"), tuple(schedule or SCHEDULE)
    )
    for draft in variant.drafts:
        pairing = Pairing.of(model, draft)
        own = replace(
            variant, model=draft, techniques=just(fold=0 if pairing.shares_encoder else variant.techniques.draft_fold)
        )
        proposer = _with_techniques(runtime_of(own).open(own, pairing.shares_encoder), own)
        engine = SpeculativeEngine(engine, proposer, pairing)
    return BeamEngine(engine, variant.beams) if variant.beams > 1 else engine


def served_files(variant: Variant) -> Checkpoint:
    """The checkpoint or, where the runtime has a format of its own, the bundle that is made of it."""
    runtime = runtime_of(variant)
    return open_checkpoint(runtime.bundle(variant.checkpoint)) if isinstance(runtime, Converter) else variant.checkpoint
