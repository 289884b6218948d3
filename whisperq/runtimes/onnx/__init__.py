"""ONNX bundles on a CPU, with no torch: on whisperq's own kernels, or else on ONNX Runtime's."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from whisperq.checkpoint import Checkpoint, Record
from whisperq.checkpoint.integrity import checking_intact
from whisperq.decoding import Engine, GreedyEngine, Steps
from whisperq.errors import InputError
from whisperq.kernels.embedding import Embedding, HeldArrays
from whisperq.kernels.library import KERNELS_VARIABLE, ORT, Unavailable, choose_library, runnable_paths
from whisperq.kernels.steps import NativeSteps
from whisperq.kernels.weights import INDEX, StoredWeights
from whisperq.options import ExportOptions
from whisperq.runtimes.bundles import Exporter, write_export_record
from whisperq.runtimes.onnx.deviations import (
    BFLOAT,
    BFLOAT_VARIABLE,
    BITS_VARIABLE,
    ORT_KERNELS,
    OWN_KERNELS,
    SEVEN_BITS,
    SHORTLIST,
    activation_bits,
    describe_native,
    uses_bfloat,
)
from whisperq.runtimes.variant import Variant
from whisperq.system.files import write_json
from whisperq.system.progress import log

# Each ends below its next major release, since an export outlives the whisperq that tested it.
_REQUIREMENTS = """\
# All that this export needs. Install these first, and then whisperq itself with --no-deps.
av>=18.1.1,<19
numpy>=2,<3
onnxruntime>=1.32,<2
tokenizers>=0.22,<2
typer>=0.20,<1
# Only for `whisperq serve`
prometheus-client>=0.27,<1
python-multipart>=0.0.37,<1
starlette>=1.11,<2
uvicorn>=0.58,<1
"""
# Names the graphs' inputs, outputs and arithmetic. Raise it when they change, and keep the old ones running.
GRAPH_VERSION = 3
FIRST_THAT_MERGES = 2


class OnnxRuntime(Exporter):
    name = "onnx"
    default_on = ("cpu",)
    packages = ("onnxruntime",)
    builders = ("onnx",)
    steps = skips_zeros = True
    encodes_together = False
    fixed_bytes = 200e6
    weight_pattern = r"(en|de)coder\.(onnx|data)|(probe|cross)\.onnx"
    checks_as_it_loads = True

    def prepare(self, variant: Variant) -> bool:
        return "emulated" not in Record.read(self.bundle(variant.checkpoint)).details["kernels"]

    def check(self, variant: Variant) -> None:
        model = variant.checkpoint
        if (
            "merge" in variant.settings
            and model.export_target
            and model.record.details["graph_version"] < FIRST_THAT_MERGES
        ):
            raise InputError(
                f"{model.name} was exported by an earlier release, whose graphs cannot merge frames. "
                "Export the checkpoint again, or drop --merge."
            )

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        model, folder = variant.checkpoint, self.bundle(variant.checkpoint)
        with _stored_kernels(model.record.stored.environment):
            steps = open_steps(folder, model, variant.threads, borrows)
        engine = GreedyEngine(steps, model.shape, model.vocabulary)
        if model.record.evidence:
            _warn_of_other_kernels(model.name, model.record.evidence.deviations, engine.execution.deviations)
        return engine

    def title(self, deviations: Sequence[str]) -> str:
        own = any(each.startswith((OWN_KERNELS, SHORTLIST)) for each in deviations)
        return "whisperq's own kernels" if own else "ONNX Runtime"

    def environment_like(self, deviations: Sequence[str]) -> dict[str, str]:
        variables = {BITS_VARIABLE: "7"} if SEVEN_BITS in deviations else {}
        variables[BFLOAT_VARIABLE] = str(int(BFLOAT in deviations))
        for deviation in deviations:
            if deviation.startswith(OWN_KERNELS):
                variables[KERNELS_VARIABLE] = deviation.removeprefix(OWN_KERNELS)
            elif (
                KERNELS_VARIABLE in deviation
            ):  # any other reason for ONNX Runtime's graphs has to hold there by itself
                variables[KERNELS_VARIABLE] = ORT
        return variables

    def export(self, checkpoint: Checkpoint, folder: Path, options: ExportOptions) -> None:
        from whisperq.runtimes.onnx.whisper import build_decoder, build_encoder, build_probe

        encoder = build_encoder(checkpoint.pruned_weights, folder / "encoder.onnx")
        decoder, embedding = build_decoder(checkpoint.weights, folder / "decoder.onnx")
        index = {
            "tensors": encoder.tensors | decoder.tensors,
            "linears": encoder.linears.stored | decoder.linears.stored,
        }
        write_json(folder / INDEX, index)
        build_probe(folder / "probe.onnx")
        for name, content in checkpoint.side_files().items():
            (folder / name).write_bytes(content)
        (folder / "requirements.txt").write_text(_REQUIREMENTS, encoding="utf-8")
        details = {"graph_version": GRAPH_VERSION, "kernels": sorted(encoder.linears.kernels | decoder.linears.kernels)}
        details |= {"rounded_head": embedding.pop("rounded_head"), "embedding": embedding}
        files = ["encoder.onnx", "encoder.data", "cross.onnx", "decoder.onnx", "decoder.data"]
        sample = checkpoint.encoder_sample
        write_export_record(checkpoint, folder, self.name, files, details=details, encoder_sample=sample)


@contextmanager
def _stored_kernels(stored: Mapping[str, str]) -> Iterator[None]:
    """Sets the variables that a folder was measured with, where the user has not and this CPU can follow them."""
    usable = {BITS_VARIABLE: ["7"], BFLOAT_VARIABLE: ["0", "1"], KERNELS_VARIABLE: [ORT]}
    if KERNELS_VARIABLE in stored:
        with suppress(Unavailable):
            usable[KERNELS_VARIABLE] += runnable_paths()
    added = {name: value for name, value in stored.items() if value in usable.get(name, ()) and name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _warn_of_other_kernels(name: str, measured: Sequence[str], here: Sequence[str]) -> None:
    def chosen(deviations: Sequence[str]) -> str:
        own = (each for each in deviations if each.startswith((SEVEN_BITS, BFLOAT, OWN_KERNELS, ORT_KERNELS)))
        return ", ".join(own) or "whisperq's own kernels"

    if chosen(measured) != chosen(here):
        log.warning(
            "%s was measured with %s, and runs here with %s. Its speed will differ, and its text may.",
            name,
            chosen(measured),
            chosen(here),
        )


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
