"""The same Whisper in each peer's format, quantized by the peer's own tools."""

import os
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.peers import NO_TELEMETRY
from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.output import staged_folder
from whisperq.data.selection import selecting
from whisperq.errors import InputError, WhisperqError
from whisperq.options import DataOptions, PathLike
from whisperq.runtimes.ggml.container import write_model
from whisperq.system.cache import cache_folder
from whisperq.system.machine import cpu_features

OPENVINO_PYTHON = "WHISPERQ_OPENVINO_PYTHON"  # optimum-intel needs an older transformers and huggingface-hub than ours
_QUANTIZER = Path(__file__).with_name("peer_openvino.py")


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


def sherpa_model(checkpoint: Checkpoint) -> Path:
    folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-sherpa-onnx"
    if not folder.is_dir():
        os.environ.update(NO_TELEMETRY)
        from benchmarks.peer_sherpa import write_sherpa

        with staged_folder(folder) as stage:
            write_sherpa(checkpoint, stage)
    return folder


def openvino_model(checkpoint: Checkpoint, kind: str, calibration: PathLike | None = None, clips: int = 32) -> Path:
    """`kind` is float, int8-weights, or int8, which needs `calibration`. A new one needs WHISPERQ_OPENVINO_PYTHON."""
    if kind == "int8" and calibration:
        return _calibrated_openvino_model(checkpoint, calibration, clips)
    if kind not in ("float", "int8-weights"):
        raise InputError(f"OpenVINO's kinds are float, int8-weights, and int8 with calibration audio. Got {kind}.")
    folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-openvino-{kind}"
    if not folder.is_dir():
        with staged_folder(folder) as stage:
            if kind == "float":
                export = ["-m", "optimum.commands.optimum_cli", "export", "openvino", "--weight-format", "fp32"]
                task = "automatic-speech-recognition-with-past"
                _run_optimum(*export, "--task", task, "--model", checkpoint.folder, stage)
            else:
                _run_optimum(_QUANTIZER, openvino_model(checkpoint, "float"), stage)
    return folder


def _calibrated_openvino_model(checkpoint: Checkpoint, calibration: PathLike, clips: int) -> Path:
    # Without VNNI, x86 sums pairs of products in 16 bits, which full-range weights overflow.
    features = cpu_features()
    fix = "enable" if "avx2" in features and not any("vnni" in feature for feature in features) else "disable"
    with selecting(DataOptions(language="en")) as select:
        chosen = select.calibration(calibration, clips)
        folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-openvino-int8-{chosen.fingerprint}-{fix}"
        if not folder.is_dir():
            with staged_folder(folder) as stage:
                np.savez(select.scratch / "clips.npz", *(clip.audio() for clip in chosen.clips))
                _run_optimum(_QUANTIZER, openvino_model(checkpoint, "float"), stage, select.scratch / "clips.npz", fix)
    return folder


def _run_optimum(*arguments: PathLike) -> None:
    if not (python := os.environ.get(OPENVINO_PYTHON)):
        raise InputError(f"Set {OPENVINO_PYTHON} to a Python that has benchmarks/requirements-openvino.txt installed.")
    done = subprocess.run([python, "-I", *arguments], env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
    if done.returncode:
        raise WhisperqError(f"optimum-intel failed with status {done.returncode}:\n{done.stderr[-2000:]}")
