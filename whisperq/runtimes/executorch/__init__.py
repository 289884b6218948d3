"""ExecuTorch with XNNPACK, for phones."""

from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.decoding.engine import Engine
from whisperq.runtimes.bundles import bundle_for
from whisperq.runtimes.settings import Settings

MODEL_FILE = "model.pte"


def prepare(checkpoint: Checkpoint, settings: Settings) -> bool:
    bundle_for(checkpoint, "executorch")
    return True


def open_engine(checkpoint: Checkpoint, settings: Settings) -> Engine:
    from whisperq.runtimes.executorch.engine import ProgramEngine

    return ProgramEngine(bundle_for(checkpoint, "executorch"), checkpoint, settings.threads)


def export(checkpoint: Checkpoint, folder: Path, model_filename: str = MODEL_FILE) -> None:
    from whisperq.checkpoint.programs import quietly

    with quietly():
        from whisperq.runtimes.executorch.lowering import write_programs

        write_programs(checkpoint, folder, model_filename)
