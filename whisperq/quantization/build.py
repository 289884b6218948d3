"""Building checkpoints from one float model, each with its record."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from whisperq.checkpoint import FLOAT, Checkpoint, open_checkpoint
from whisperq.checkpoint.output import staged_folder
from whisperq.checkpoint.record import CalibrationRecord, CheckRecord, PruningRecord, RecipeRecord, Record
from whisperq.data.clip import Clip, ClipSet
from whisperq.data.sampling import clips_across_speakers
from whisperq.decoding.sinks import sinks_of
from whisperq.diagnose.work import share_pruned
from whisperq.errors import InputError
from whisperq.evaluation.screening import MILLINATS_A_POINT
from whisperq.options import PathLike, Placement
from whisperq.quantization.calibration import Calibration, Example, prepare_calibration, prepare_variations
from whisperq.quantization.check import Checker
from whisperq.quantization.recipes import PRUNING_SAMPLES, Recipe
from whisperq.reporting.report import Report
from whisperq.runtimes import find_model
from whisperq.scoring.verdict import default_budget
from whisperq.system.gpu import default_device, torch_obstacle
from whisperq.system.machine import default_threads, package_versions
from whisperq.system.progress import log

if TYPE_CHECKING:
    from whisperq.quantization.pruning.search import Pruned

FEWEST_TO_PRUNE = 4  # clips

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
    pruning: PruningRecord | None = None  # None also where pruning was asked for, and found little to gain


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
    max_wer_increase: float | None = None  # which sets how much pruning may cost
    _examples: dict[tuple[str, str], Example] = field(default_factory=dict)  # by the kind of text and the clip
    _variations: dict[int, tuple[Example, ...]] = field(default_factory=dict)  # by the number of clips

    @cached_property
    def device(self) -> str:
        """A runtime may use a device that quantizing cannot: MPS, or a card through another environment's torch."""
        device = self.asked_device or default_device(timed=False)
        if device == "cpu" or (device != "mps" and not torch_obstacle(device)):
            return device
        log.info("Quantizing on the CPU, since here it cannot be done on %s.", device)
        return "cpu"

    @cached_property
    def _checker(self) -> Checker:
        return Checker(
            self.base, self.unseen, self.clips.clips if self.clips else (), self.threads or default_threads()
        )

    @property
    def _allowance(self) -> float:
        return MILLINATS_A_POINT * (default_budget(None) if self.max_wer_increase is None else self.max_wer_increase)

    @cached_property
    def pruned(self) -> "Pruned | None":
        from whisperq.quantization.pruning.search import WORTH_IT, prune

        clips = clips_across_speakers(self._first(self.samples or PRUNING_SAMPLES).clips, self.seed)
        if len(clips) < FEWEST_TO_PRUNE:
            raise InputError(f"--prune needs at least {FEWEST_TO_PRUNE} calibration clips, and got {len(clips)}.")
        found = prune(self.base, clips, self._allowance, self.seed, self.device, self.threads or default_threads())
        if not found:
            log.info(
                "Nothing is pruned: within the budget, the encoder cannot spare %.0f%% of its work.", 100 * WORTH_IT
            )
        return found

    def calibration(self, text: str, clips: ClipSet | None = None) -> Calibration:
        clips = clips or self.clips
        assert clips
        if new := tuple(clip for clip in clips.clips if (text, clip.id) not in self._examples):
            made = prepare_calibration(self.base, replace(clips, clips=new), text, self.threads, self.device)
            self._examples |= {(text, each.clip.id): each for each in made.examples}
        return Calibration(clips, text, tuple(self._examples[text, clip.id] for clip in clips.clips))

    def _first(self, count: int) -> ClipSet:
        """The same clips for a recipe, however many the job's other recipes take."""
        assert self.clips
        held = [clip.id for clip in clips_across_speakers(self.clips.clips, self.seed)]
        taken = [name for name in self.clips.drawn or held if name in held][:count]
        return replace(self.clips, clips=tuple(clip for clip in self.clips.clips if clip.id in taken))

    def _heard_by(self, recipe: Recipe) -> ClipSet | None:
        return self._first(self.samples or recipe.drawn_samples) if self.clips and recipe.drawn_samples else None

    def _examples_for(self, recipe: Recipe) -> tuple[Example, ...]:
        if not (self.clips and recipe.needs_data):
            return ()
        return self.calibration(recipe.text_source(self.text), self._first(self.samples or recipe.samples)).examples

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
        for recipe in sorted(recipes, key=lambda each: (each.text_source(self.text), -each.samples)):
            self._examples_for(recipe)

    def already_built(self, recipe: Recipe, folder: Path) -> bool:
        """Whether an interrupted run left a whole checkpoint from these very inputs."""
        record, base = Record.read(folder), self.base
        wanted = (clips := self._heard_by(recipe)) and (
            clips.fingerprint,
            recipe.text_source(self.text),
            self._kind_of_variations(recipe),
        )
        found = record.calibration
        if (record.pruning and record.pruning.allowance) != (self._allowance if recipe.pruned else None):
            return False
        if recipe.drawn_samples and not (found and (found.fingerprint, found.text, found.variations) == wanted):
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

        from whisperq.quantization.head import round_head
        from whisperq.quantization.oneshot import run_oneshot, save_checkpoint

        pruned = self.pruned if recipe.pruned else None
        recipe = replace(recipe, pruned=bool(pruned))
        base, examples = self.base, self._examples_for(recipe)
        torch.set_num_threads(threads := self.threads or default_threads())
        with staged_folder(out) as stage:
            shown = (*examples, *self._varied(examples)) if recipe.varied and examples else examples
            hessian = torch.zeros(2 * [base.shape.width]) if recipe.small_head and base.weights.tied else None
            save_checkpoint(run_oneshot(base, recipe, shown, self.seed, self.device, hessian, pruned), base, stage)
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
                calibration=self._recorded(recipe, examples),
                pruning=pruned.record if pruned else None,
                seed=self.seed,
                device=self.device,
                threads=threads,
                versions=_versions(),
            )
            record.write(stage)  # loading it reads the sinks
            if pruned:
                record = replace(record, pruning=pruned.with_schedule(open_checkpoint(stage), threads))
            check, text = self._checker.check(open_checkpoint(stage), recipe)
            replace(record, check=check).write(stage)
            size = saved.size_bytes
        torch.cuda.empty_cache()  # the workers that follow need the card
        log.info("Made %s (%.0f MB). Reloaded, it hears: %r", out.name, size / 1e6, text)
        if check.divergence is not None:
            log.info("On %d unseen clip(s), it diverges from float by %.1f millinats.", check.clips, check.divergence)
        if pruning := record.pruning:
            share = 100 * share_pruned(base.shape.without_zeros(record, out))
            log.info("Pruning removed %.0f%% of the encoder's work, for %.1f millinats.", share, pruning.divergence)
        float16 = base.shape.float16_bytes
        return Quantized(
            out, recipe.name, saved.scheme, size, float16, len(examples), text, check=check, pruning=pruning
        )

    def _recorded(self, recipe: Recipe, examples: Sequence[Example]) -> CalibrationRecord | None:
        if not (clips := self._heard_by(recipe)):
            return None
        languages = {each.language for each in examples} or {clip.language for clip in clips.clips if clip.language}
        return CalibrationRecord(
            source=clips.source,
            hub_id=clips.hub_id,
            synthetic=clips.synthetic,
            clips=len(clips.clips),
            seconds=round(clips.seconds, 1),
            languages=sorted(languages),
            text=recipe.text_source(self.text),
            fingerprint=clips.fingerprint,
            variations=self._kind_of_variations(recipe),
            recordings=sorted({clip.recording.digest for clip in clips.clips}),
        )


def _versions() -> dict[str, str]:
    return package_versions("llmcompressor", "compressed-tensors", "transformers", "torch")
