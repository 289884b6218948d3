"""Loading a model into a runtime, and transcribing with it."""

from collections.abc import Sequence
from pathlib import Path

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.decoding.job import Audio
from whisperq.decoding.model import Model, or_raise
from whisperq.decoding.transcript import Transcript
from whisperq.files import PathLike, shipped
from whisperq.runtimes.drafts import open_drafted, with_draft
from whisperq.runtimes.settings import Settings, choose_settings


def load(
    model: PathLike,
    runtime: str | None = None,
    *,
    base_model: PathLike | None = None,
    device: str | None = None,
    threads: int | None = None,
    fold: int | None = None,
    draft: PathLike | None = None,
    draft_fold: int | None = None,
    batch_size: int = 1,
    runtime_python: PathLike | None = None,
) -> Model:
    """Loads a Hub id, a checkpoint folder or an export. `fold=K` keeps one in K frames of the padding.

    `draft` is a model that proposes tokens. It changes the time, and not the text.
    The last two are for vLLM: how many windows it makes room for, and the interpreter that has it.
    """
    checkpoint = open_checkpoint(model, base_model)
    settings = choose_settings(
        checkpoint, runtime, device, threads, fold, batch_size=batch_size, runtime_python=runtime_python
    )
    return open_model(checkpoint, with_draft(checkpoint, settings, draft, draft_fold))


def open_model(checkpoint: Checkpoint, settings: Settings, bare_clips: bool = False) -> Model:
    engine = (open_drafted if settings.draft else settings.module.open_engine)(checkpoint, settings)
    return Model(engine, checkpoint, bare_clips)


def transcribe(
    model: PathLike,
    audio: Audio | Sequence[Audio],
    *,
    language: str | None = None,
    runtime: str | None = None,
    base_model: PathLike | None = None,
    device: str | None = None,
    threads: int | None = None,
    fold: int | None = None,
    draft: PathLike | None = None,
    draft_fold: int | None = None,
    batch_size: int = 1,
    runtime_python: PathLike | None = None,
    task: str = "transcribe",
    prompt: str | None = None,
    timestamps: bool = False,
    max_tokens: int | None = None,
    timeout: float | None = None,
) -> list[Transcript]:
    """Loads the model, and returns one transcript for each recording, in order."""
    loaded = load(
        model,
        runtime,
        base_model=base_model,
        device=device,
        threads=threads,
        fold=fold,
        draft=draft,
        draft_fold=draft_fold,
        batch_size=batch_size,
        runtime_python=runtime_python,
    )
    audios = list(audio) if isinstance(audio, Sequence) and not isinstance(audio, str) else [audio]
    results = loaded.transcribe_many(
        audios,
        language,
        batch_size=batch_size,
        task=task,
        prompt=prompt,
        timestamps=timestamps,
        max_tokens=max_tokens,
        timeout=timeout,
    )
    return list(map(or_raise, results))


def sample_clip() -> Path:
    """A few seconds of synthetic English, for proving that saved weights load and run."""
    return min((shipped("calibration") / "demo" / "calibration").glob("*.opus"))
