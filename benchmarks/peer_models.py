"""The same Whisper in each peer's format, quantized by the peer's own tools."""

import subprocess
from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.output import staged_folder
from whisperq.runtimes.ggml.container import write_model
from whisperq.system.cache import cache_folder


def ctranslate2_model(checkpoint: Checkpoint) -> Path:
    from ctranslate2.converters import TransformersConverter

    folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-ctranslate2"
    if not folder.is_dir():
        with staged_folder(folder) as stage:
            converter = TransformersConverter(
                str(checkpoint.folder), copy_files=["tokenizer.json", "preprocessor_config.json"]
            )
            converter.convert(str(stage), quantization="int8", force=True)
    return folder


def ggml_model(checkpoint: Checkpoint, kind: str) -> Path:
    """`kind` is q8_0 or q4_0. Needs `whisper-quantize` on the PATH."""
    folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-{kind}"
    if not folder.is_dir():
        with staged_folder(folder) as stage:
            write_model(checkpoint, stage / "float16.bin")
            command = ["whisper-quantize", str(stage / "float16.bin"), str(stage / "model.bin"), kind]
            subprocess.run(command, check=True, capture_output=True)
            (stage / "float16.bin").unlink()
    return folder / "model.bin"
