"""CTranslate2, the engine behind faster-whisper."""

from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.decoding.engine import Engine
from whisperq.runtimes.bundles import bundle_for
from whisperq.runtimes.settings import Settings


def prepare(checkpoint: Checkpoint, settings: Settings) -> bool:
    bundle_for(checkpoint, "ctranslate2")
    return True


def open_engine(checkpoint: Checkpoint, settings: Settings) -> Engine:
    from whisperq.runtimes.ctranslate2.engine import CTranslate2Engine

    return CTranslate2Engine(bundle_for(checkpoint, "ctranslate2"), checkpoint, settings.threads)


def export(checkpoint: Checkpoint, folder: Path) -> None:
    from whisperq.runtimes.ctranslate2.spec import write_model

    write_model(checkpoint, folder)
