"""Opening a bundle on whisperq's own kernels, or else on the stock graphs."""

from pathlib import Path

from whisperq.checkpoint import Checkpoint, Record
from whisperq.checkpoint.integrity import checking_intact
from whisperq.decoding import Steps
from whisperq.errors import InputError
from whisperq.runtimes.onnx.deviations import activation_bits, describe_native, uses_bfloat
from whisperq.runtimes.onnx.embedding import Embedding, HeldArrays
from whisperq.runtimes.onnx.native.library import Unavailable, choose_library
from whisperq.runtimes.onnx.native.steps import NativeSteps
from whisperq.runtimes.onnx.native.weights import StoredWeights

# Names the graphs' inputs, outputs and arithmetic. Raise it when they change, and keep the old ones running.
GRAPH_VERSION = 3
FIRST_THAT_MERGES = 2


def open_steps(folder: Path, model: Checkpoint, threads: int, borrows: bool = False) -> Steps:
    with checking_intact(model):
        return _open(folder, model, threads, borrows)


def _open(folder: Path, model: Checkpoint, threads: int, borrows: bool) -> Steps:
    record, shape = Record.read(folder), model.pruned_shape
    if record.details["graph_version"] > GRAPH_VERSION:
        raise InputError(f"{folder} was exported by a newer whisperq. Upgrade it, or export the model again.")
    embed = Embedding(held := HeldArrays(), folder / "decoder.data", record.details["embedding"], shape)
    try:
        library, stored = choose_library(), StoredWeights(folder, shape, held)
    except Unavailable as reason:
        from whisperq.runtimes.onnx.session import OnnxSteps

        return OnnxSteps(folder, record, shape, embed, threads=threads, reason=str(reason), borrows=borrows)
    bits = activation_bits(library.functions.wq_byte_bits())
    bfloat = uses_bfloat(library.path)
    return NativeSteps(
        library,
        stored,
        shape,
        model.vocabulary,
        embed,
        describe_native(folder, record, shape, bits, bfloat, library.path, stored.has_head_rows),
        threads=threads,
        byte_bits=bits,
        integer_attention=record.details["kernels"] != ["float"],
        bfloat=bfloat,
        borrows=borrows,
    )
