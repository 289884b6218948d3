"""whisper.cpp, through pywhispercpp."""

from pathlib import Path
from typing import Any

from whisperq.checkpoint import Checkpoint
from whisperq.decoding.engine import Engine
from whisperq.files import PathLike
from whisperq.runtimes.bundles import bundle_for, write_export_record, write_side_files
from whisperq.runtimes.settings import Settings

MODEL_FILE = "ggml-model.bin"


def prepare(checkpoint: Checkpoint, settings: Settings) -> bool:
    bundle_for(checkpoint, "ggml")
    return True


def open_engine(checkpoint: Checkpoint, settings: Settings) -> Engine:
    from whisperq.runtimes.ggml.engine import GgmlEngine

    return GgmlEngine(bundle_for(checkpoint, "ggml"), checkpoint, settings.threads)


def export(
    checkpoint: Checkpoint, folder: Path, model_filename: str = MODEL_FILE, calibration: PathLike = "demo"
) -> None:
    from whisperq.runtimes.ggml.container import file_type, write_model

    kind, table, deviations = file_type(checkpoint.weights), None, []
    facts: dict[str, Any] = {"file_type": kind}
    if kind == "q4_0":
        from whisperq.runtimes.ggml.table import calibrated_table

        table, clips = calibrated_table(checkpoint, calibration)
        facts["head_recordings"] = sorted({clip.recording.digest for clip in clips.clips})
        data = f"{len(clips.clips)} {'synthetic ' * clips.synthetic}clips"  # no name, since this is published
        deviations.append(f"4-bit head and token embedding, calibrated on {data}")
    elif kind == "q8_0":
        deviations.append("int8 head and token embedding")
    deviations.append("activations rounded to " + ("float16" if kind == "f16" else "int8 in blocks"))
    deviations += write_model(checkpoint, folder / model_filename, table)
    write_side_files(checkpoint, folder)
    write_export_record(checkpoint, folder, "ggml", [model_filename], deviations=deviations, **facts)
