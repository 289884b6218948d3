"""Making one checkpoint, with its record."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.checkpoint.schemes import FLOAT
from whisperq.checkpoint.shape import HEAD
from whisperq.data.clip import ClipSet
from whisperq.errors import InputError, WhisperqError
from whisperq.evaluation.report import Report
from whisperq.files import PathLike, read_record, write_record
from whisperq.machine import default_threads, package_versions, torch_device
from whisperq.progress import log
from whisperq.quantization.calibration import Calibration
from whisperq.quantization.recipes import Recipe
from whisperq.runtimes import open_model, sample_clip
from whisperq.runtimes.settings import choose_settings
from whisperq.staging import staged_folder

# Of the accuracy budget: the whole interval is within it, only the estimate is, or not even that.
Outcome = Literal["confirmed", "unconfirmed", "missed"]


@dataclass(frozen=True)
class Search:
    """What the recipe `auto` found."""

    outcome: Outcome
    text: str
    variant: str  # the saved checkpoint's row in `report`
    bits: dict[str, int]  # for each block
    report: Report


@dataclass(frozen=True)
class Quantized:
    folder: Path
    recipe: str
    scheme: str
    size_bytes: int
    float16_bytes: int  # of the base model
    calibration_clips: int
    sample_text: str  # what the reloaded folder heard in a demo clip
    search: Search | None = None


def open_float(model: PathLike, language: str | None, base_model: PathLike | None) -> Checkpoint:
    base = open_checkpoint(model, base_model)
    if base.weights.scheme != FLOAT:
        raise InputError(f"{model} is already quantized ({base.scheme}). Give the float model that it was made from.")
    base.vocabulary.language(language)
    for name in base.weights.tensors:
        if (peak := np.abs(base.weights.floats(name)).max(initial=0)) > np.finfo(np.float16).max:
            raise InputError(
                f"{model}: {name} reaches {peak:.3g}, and the checkpoint is saved in float16, which ends at 65504. "
                "Such weights come from training that diverged: use an earlier checkpoint."
            )
    if not base.weights.tied:
        log.warning("%s has its own %s, which is kept. vLLM would drop it, so serve it elsewhere.", model, HEAD)
    return base


def already_made(folder: Path, base: Checkpoint, recipe: Recipe, clips: ClipSet | None, text: str, seed: int) -> bool:
    """Whether an interrupted run left a whole checkpoint from these very inputs."""
    record = read_record(folder)
    data = record.get("calibration") or {}
    same_data = not recipe.needs_data or (
        clips and (data.get("fingerprint"), data.get("text")) == (clips.fingerprint, recipe.text_source(text))
    )
    made_from = (record.get("base_digest"), record.get("recipe", {}).get("yaml"), record.get("seed"))
    if not (same_data and made_from == (base.digest, recipe.text, seed) and record.get("versions") == _versions()):
        return False
    try:
        saved = open_checkpoint(folder)
        return (
            record.get("digest") == saved.digest
            and saved.vocabulary.generation_config == base.vocabulary.generation_config
        )
    except InputError:
        return False


def _versions() -> dict[str, str]:
    return package_versions("llmcompressor", "compressed-tensors", "transformers", "torch")


def make_checkpoint(
    base: Checkpoint, recipe: Recipe, calibration: Calibration | None, out: Path, seed: int, threads: int | None
) -> Quantized:
    import torch

    from whisperq.quantization.oneshot import run_oneshot
    from whisperq.quantization.saving import save_checkpoint

    threads = threads or default_threads()
    torch.set_num_threads(threads)
    examples = calibration.examples if calibration else ()
    with staged_folder(out) as stage:
        save_checkpoint(run_oneshot(base, recipe, examples, seed), base, stage)
        (stage / "recipe.yaml").write_text(recipe.text, encoding="utf-8")
        saved = open_checkpoint(stage)
        write_record(stage, "checkpoint", _provenance(base, saved, recipe, calibration, seed, threads))
        text = _reload_and_transcribe(open_checkpoint(stage), threads)
        result = Quantized(
            out, recipe.name, saved.scheme, saved.size_bytes, base.shape.float16_bytes, len(examples), text
        )
    torch.cuda.empty_cache()  # the workers that follow need the card
    log.info("Made %s (%.0f MB). Reloaded, it hears: %r", out.name, result.size_bytes / 1e6, text)
    return result


def _reload_and_transcribe(saved: Checkpoint, threads: int) -> str:
    try:
        model = open_model(saved, choose_settings(saved, "onnx", "cpu", threads))
    except InputError as error:
        log.warning("%s The saved folder is checked in transformers.", error)
        model = open_model(saved, choose_settings(saved, "transformers", torch_device(), threads))
    try:
        return model.transcribe(sample_clip(), "en", max_tokens=64).text
    except Exception as error:
        raise WhisperqError(f"The quantized model does not run ({error}), so it was not kept.") from error


def _provenance(
    base: Checkpoint, saved: Checkpoint, recipe: Recipe, calibration: Calibration | None, seed: int, threads: int
) -> dict[str, Any]:
    data = calibration and {
        "source": calibration.clips.source,
        "hub_id": calibration.clips.hub_id,
        "synthetic": calibration.clips.synthetic,
        "clips": len(calibration.examples),
        "seconds": round(calibration.clips.seconds, 1),
        "languages": sorted({example.language for example in calibration.examples}),
        "text": calibration.text,
        "fingerprint": calibration.clips.fingerprint,
        # So that `evaluate` can tell when it is given a recording that these weights were tuned on.
        "recordings": sorted({clip.recording.digest for clip in calibration.clips.clips}),
    }
    return {
        **base.as_base(),
        "recipe": {"name": recipe.name, "yaml": recipe.text},
        "scheme": saved.scheme,
        "digest": saved.digest,
        "calibration": data,
        "seed": seed,
        "device": torch_device(),
        "threads": threads,
        "versions": _versions(),
    }
