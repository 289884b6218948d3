"""Giving a model a draft."""

from dataclasses import replace
from pathlib import Path

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.decoding.engine import Engine
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.pairing import Pairing
from whisperq.decoding.speculative import SpeculativeEngine
from whisperq.errors import InputError, check_not_negative
from whisperq.files import PathLike
from whisperq.runtimes.settings import RUNTIMES, Settings, choose_settings


def with_draft(target: Checkpoint, settings: Settings, draft: PathLike | None, fold: int | None = None) -> Settings:
    """Refuses a pair that cannot work. The draft is folded by default, since that cannot change the text."""
    check_not_negative(draft_fold=fold)
    if draft is None:
        if fold is not None:
            raise InputError("--draft-fold is for a draft model. Pass --draft too, or drop it.")
        return settings
    runtime = RUNTIMES[settings.runtime]
    if not runtime.drafts:
        able = " or ".join(name for name, other in RUNTIMES.items() if other.drafts)
        raise InputError(f"The {settings.runtime} runtime takes no draft. Drop --draft, or pass --runtime {able}.")
    checkpoint = open_checkpoint(draft)
    fold = DEFAULT_FOLD if fold is None and runtime.folds else fold
    own = choose_settings(checkpoint, settings.runtime, settings.device, settings.threads, fold)
    if not Pairing.of(target, checkpoint).identical and settings.runtime == "transformers":
        raise InputError(
            f"transformers cannot map the tokens of {checkpoint.name} to those of {target.name}. "
            "Pass --runtime onnx or --runtime torch, which do."
        )
    own.module.prepare(checkpoint, own)
    return replace(settings, draft=str(checkpoint.folder), draft_name=checkpoint.name, draft_fold=own.fold)


def without_draft(settings: Settings) -> Settings:
    return replace(settings, draft=None, draft_name=None, draft_fold=None)


def open_drafted(target: Checkpoint, settings: Settings) -> Engine:
    assert settings.draft
    draft, module = open_checkpoint(Path(settings.draft)), settings.module
    pairing = Pairing.of(target, draft)
    if settings.runtime == "transformers":
        from whisperq.runtimes.assisted import AssistedEngine

        return AssistedEngine(target, draft, settings, pairing.shares_encoder)
    proposer = module.open_engine(draft, replace(settings, fold=settings.draft_fold), pairing.shares_encoder)
    return SpeculativeEngine(module.open_engine(target, settings), proposer, pairing)
