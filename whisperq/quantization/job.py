"""The `quantize` job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.checkpoint.schemes import FLOAT
from whisperq.checkpoint.shape import HEAD
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.data.sources import DEFAULT_CALIBRATION
from whisperq.errors import InputError, WhisperqError, check_positive
from whisperq.files import PathLike, check_output_folder, read_record, staged_folder, write_record
from whisperq.machine import default_threads, package_versions, torch_device
from whisperq.progress import log
from whisperq.quantization.calibration import DEFAULT_SAMPLES, Calibration, check_text_source, prepare_calibration
from whisperq.quantization.recipes import Recipe, load_recipe
from whisperq.runtimes import open_model, sample_clip
from whisperq.runtimes.settings import choose_settings


@dataclass(frozen=True)
class Quantized:
    folder: Path
    recipe: str
    scheme: str
    size_bytes: int
    float16_bytes: int  # of the base model
    calibration_clips: int
    sample_text: str  # what the reloaded folder heard in a demo clip


def quantize(
    model: PathLike,
    recipe: PathLike = "w8a8",
    *,
    out: PathLike,
    calibration: PathLike = DEFAULT_CALIBRATION,
    samples: int = DEFAULT_SAMPLES,
    calibration_text: str = "model",
    language: str | None = None,
    base_model: PathLike | None = None,
    threads: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Quantized:
    """Quantizes a float checkpoint, and saves it in `out` once the saved files have transcribed a clip."""
    check_positive(samples=samples, threads=threads)
    check_text_source(calibration_text)
    base = open_float(model, language, base_model)
    check_output_folder(Path(out), overwrite, [base.folder])
    plan = load_recipe(recipe, base.shape)
    with selecting(seed, language) as select:
        data = None
        if plan.needs_data:
            clips = select.calibration(calibration, samples)
            data = prepare_calibration(base, clips, plan.text_source(calibration_text), threads)
        return make_checkpoint(base, plan, data, Path(out), seed, threads)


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
    return bool(same_data) and made_from == (base.digest, recipe.text, seed)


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
    log.info("Saved %s (%.0f MB). Reloaded, it hears: %r", out, result.size_bytes / 1e6, text)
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
        "calibration": data,
        "seed": seed,
        "device": torch_device(),
        "threads": threads,
        "versions": package_versions("llmcompressor", "compressed-tensors", "transformers", "torch"),
    }
