"""Building checkpoints from one float model, each with its record."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from whisperq.checkpoint import FLOAT, Checkpoint, open_checkpoint
from whisperq.checkpoint.output import staged_folder
from whisperq.checkpoint.record import CalibrationRecord, CheckRecord, RecipeRecord, Record
from whisperq.data.clip import Clip, ClipSet
from whisperq.data.sampling import clips_across_speakers
from whisperq.decoding.sinks import sinks_of
from whisperq.errors import InputError
from whisperq.evaluation.report import Report
from whisperq.options import PathLike, Placement
from whisperq.quantization.calibration import Calibration, Example, prepare_calibration, prepare_variations
from whisperq.quantization.check import Checker
from whisperq.quantization.recipes import Recipe
from whisperq.runtimes import find_model
from whisperq.system.machine import default_threads, package_versions, torch_device
from whisperq.system.progress import log

# Of the accuracy budget: the bound is within it, only the estimate is, or not even that.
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
    check: CheckRecord | None = None  # against float, on clips that calibration did not see


def open_float(model: PathLike, language: str | None, base_model: PathLike | None) -> Checkpoint:
    base = find_model(model, base_model)
    if base.weights.scheme != FLOAT:
        raise InputError(f"{model} is already quantized ({base.scheme}). Give the float model that it was made from.")
    base.vocabulary.language(language)
    for name in base.weights.tensors:
        if (peak := np.abs(base.weights.floats(name)).max(initial=0)) > np.finfo(np.float16).max:
            raise InputError(
                f"{model}: {name} reaches {peak:.3g}, and the checkpoint is saved in float16, which ends at 65504. "
                "Such weights come from training that diverged: use an earlier checkpoint."
            )
    return base


@dataclass
class Quantizer:
    """One float model and its calibration clips, for any number of recipes."""

    base: Checkpoint
    clips: ClipSet | None  # None where no recipe needs data
    text: str = "model"  # what --calibration-text asks for
    seed: int = 0
    threads: int | None = None
    asked_device: str | None = None
    unseen: Sequence[Clip] = ()  # the user's clips that calibration does not see, to check each checkpoint on
    language: str | None = None  # as the user named it; with none, variations cover other languages
    samples: int | None = None  # as the user gave it; otherwise each recipe takes its own number of the clips
    _prepared: dict[str, Calibration] = field(default_factory=dict)
    _variations: dict[int, tuple[Example, ...]] = field(default_factory=dict)  # by the number of clips

    @cached_property
    def device(self) -> str:
        """A runtime may use a device that quantizing cannot: MPS, or a card through another environment's torch."""
        device = torch_device(self.asked_device)
        if self.asked_device not in (None, device):
            log.info("Quantizing on the CPU, since here it cannot be done on %s.", self.asked_device)
        return device

    @cached_property
    def _checker(self) -> Checker:
        return Checker(
            self.base, self.unseen, self.clips.clips if self.clips else (), self.threads or default_threads()
        )

    def calibration(self, text: str) -> Calibration:
        assert self.clips
        if text not in self._prepared:
            self._prepared[text] = prepare_calibration(self.base, self.clips, text, self.threads, self.device)
        return self._prepared[text]

    def _clips_for(self, recipe: Recipe) -> ClipSet | None:
        if not (self.clips and recipe.needs_data):
            return None
        count = self.samples or recipe.samples
        taken = {clip.id for clip in clips_across_speakers(self.clips.clips, self.seed)[:count]}
        return replace(self.clips, clips=tuple(clip for clip in self.clips.clips if clip.id in taken))

    def _calibration_for(self, recipe: Recipe) -> Calibration | None:
        if not (clips := self._clips_for(recipe)):
            return None
        shared, taken = self.calibration(recipe.text_source(self.text)), {clip.id for clip in clips.clips}
        return replace(shared, clips=clips, examples=tuple(each for each in shared.examples if each.clip.id in taken))

    def _varied(self, examples: Sequence[Example]) -> tuple[Example, ...]:
        if (key := len(examples)) not in self._variations:
            placement = Placement(self.device, self.threads)
            self._variations[key] = prepare_variations(self.base, examples, self._one_language, self.seed, placement)
        return self._variations[key]

    @property
    def _one_language(self) -> bool:
        """The user named it, or the model has no other or always writes in it."""
        return bool(self.base.vocabulary.language(self.language))

    def _kind_of_variations(self, recipe: Recipe) -> str | None:
        return None if not recipe.varied else "same-language" if self._one_language else "multilingual"

    def prepare(self, recipes: Iterable[Recipe]) -> None:
        """The data's own text comes first, so that a missing transcript is refused before any transcribing."""
        for text in sorted({recipe.text_source(self.text) for recipe in recipes if recipe.needs_data}):
            self.calibration(text)

    def already_built(self, recipe: Recipe, folder: Path) -> bool:
        """Whether an interrupted run left a whole checkpoint from these very inputs."""
        record, base = Record.read(folder), self.base
        wanted = (clips := self._clips_for(recipe)) and (
            clips.fingerprint,
            recipe.text_source(self.text),
            self._kind_of_variations(recipe),
        )
        found = record.calibration
        if recipe.needs_data and not (found and (found.fingerprint, found.text, found.variations) == wanted):
            return False
        if recipe.needs_data and record.sinks is None:  # an earlier release calibrated it with the sinks folded away
            return False
        made_from = record.base_digest, record.recipe and record.recipe.yaml, record.seed, record.versions
        with suppress(InputError):
            if made_from == (base.digest, recipe.text, self.seed, _versions()):
                saved = open_checkpoint(folder)
                same_rules = saved.vocabulary.generation_config == base.vocabulary.generation_config
                return record.digest == saved.digest and same_rules
        return False

    def build(self, recipe: Recipe, out: Path) -> Quantized:
        """Raises `BrokenCheckpointError`, and leaves `out` as it was, if the result does not work."""
        import torch

        from whisperq.quantization.oneshot import run_oneshot
        from whisperq.quantization.saving import save_checkpoint
        from whisperq.rounding.head import round_head

        calibration = self._calibration_for(recipe)
        base, examples = self.base, calibration.examples if calibration else ()
        torch.set_num_threads(threads := self.threads or default_threads())
        with staged_folder(out) as stage:
            shown = (*examples, *self._varied(examples)) if recipe.varied and examples else examples
            hessian = torch.zeros(2 * [base.shape.width]) if recipe.small_head and base.weights.tied else None
            save_checkpoint(run_oneshot(base, recipe, shown, self.seed, self.device, hessian), base, stage)
            if hessian is not None:
                table = torch.from_numpy(base.weights.head().values)
                round_head(table, base.vocabulary.end, hessian).write(stage)
            (stage / "recipe.yaml").write_text(recipe.text, encoding="utf-8")
            saved = open_checkpoint(stage)
            record = replace(
                base.as_base(),
                kind="checkpoint",
                recipe=RecipeRecord(recipe.name, recipe.text),
                scheme=saved.scheme,
                sinks=list(sinks_of(base)),
                digest=saved.digest,
                calibration=_recorded(calibration, self._kind_of_variations(recipe)) if calibration else None,
                seed=self.seed,
                device=self.device,
                threads=threads,
                versions=_versions(),
            )
            record.write(stage)  # loading it reads the sinks
            check, text = self._checker.check(open_checkpoint(stage), recipe)
            replace(record, check=check).write(stage)
            size = saved.size_bytes
        torch.cuda.empty_cache()  # the workers that follow need the card
        log.info("Made %s (%.0f MB). Reloaded, it hears: %r", out.name, size / 1e6, text)
        if check.divergence is not None:
            log.info("On %d unseen clip(s), it diverges from float by %.1f millinats.", check.clips, check.divergence)
        float16 = base.shape.float16_bytes
        return Quantized(out, recipe.name, saved.scheme, size, float16, len(examples), text, check=check)


def _versions() -> dict[str, str]:
    return package_versions("llmcompressor", "compressed-tensors", "transformers", "torch")


def _recorded(calibration: Calibration, variations: str | None) -> CalibrationRecord:
    clips = calibration.clips
    return CalibrationRecord(
        source=clips.source,
        hub_id=clips.hub_id,
        synthetic=clips.synthetic,
        clips=len(calibration.examples),
        seconds=round(clips.seconds, 1),
        languages=sorted({example.language for example in calibration.examples}),
        text=calibration.text,
        fingerprint=clips.fingerprint,
        variations=variations,
        recordings=sorted({clip.recording.digest for clip in clips.clips}),
    )
