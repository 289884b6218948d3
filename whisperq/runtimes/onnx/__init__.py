"""ONNX Runtime on a CPU: native int8 and int4 kernels, with no torch."""

from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.decoding.greedy import GreedyEngine
from whisperq.files import read_record
from whisperq.runtimes.bundles import bundle_for
from whisperq.runtimes.onnx.bundle import write_bundle
from whisperq.runtimes.settings import Settings


def prepare(checkpoint: Checkpoint, settings: Settings) -> bool:
    return "emulated" not in read_record(bundle_for(checkpoint, "onnx"))["kernels"]


def open_engine(checkpoint: Checkpoint, settings: Settings, borrows: bool = False) -> GreedyEngine:
    from whisperq.runtimes.onnx.session import OnnxSteps

    steps = OnnxSteps(bundle_for(checkpoint, "onnx"), checkpoint.shape, settings.threads, borrows=borrows)
    return GreedyEngine(steps, checkpoint.shape, checkpoint.vocabulary, settings.fold)


def export(checkpoint: Checkpoint, folder: Path) -> None:
    write_bundle(checkpoint, folder)
