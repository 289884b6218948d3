"""A bundle: a model in one runtime's own format, with its tokenizer and our record. An export is a bundle."""

import json
import re
import shutil
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.checkpoint import FLOAT, TOKENIZER_FILES, Checkpoint, Record, Rounding, Scheme, Shape
from whisperq.checkpoint.integrity import binary_digests, check_intact
from whisperq.checkpoint.portable import scrub_files, without_paths
from whisperq.decoding import Execution, Kernels
from whisperq.decoding.sinks import sinks_of
from whisperq.errors import InputError
from whisperq.options import ExportOptions
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.variant import Variant
from whisperq.system.cache import CachedFolder
from whisperq.system.progress import log
from whisperq.system.version import VERSION

_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")


class Exporter(Runtime):
    """A runtime that runs bundles."""

    model_file = ""  # the usual name of its one weight file, where --model-filename may change that
    weight_pattern: str  # a regular expression for the names of its weight files, and of others' like them
    checks_as_it_loads = False  # an export's digests, since its loader is safe on damaged weights
    builders: tuple[str, ...] = ()  # packages besides its own that decide a bundle's bytes

    @abstractmethod
    def export(self, checkpoint: Checkpoint, folder: Path, options: ExportOptions) -> None: ...

    def check_export(self, checkpoint: Checkpoint, options: ExportOptions) -> None:
        if (name := options.model_filename) is not None:
            if not self.model_file:
                raise InputError(f"A {self.name} export has fixed file names. Drop --model-filename.")
            if not re.fullmatch(rf"\w[\w.+-]*\{Path(self.model_file).suffix}", name):
                raise InputError(f"--model-filename must be a plain file name such as {self.model_file}, not '{name}'.")
        if options.calibration is not None and not self.calibrates_head(checkpoint):
            raise InputError("--calibration is only for the 4-bit head of a W4A16 model in ggml. Drop it.")

    def calibrates_head(self, checkpoint: Checkpoint) -> bool:
        return False

    def prepare(self, variant: Variant) -> bool:
        self.bundle(variant.checkpoint)
        return True

    def bundle(self, checkpoint: Checkpoint) -> Path:
        """The folder itself if it is a bundle, and otherwise one from the cache."""

        def build(stage: Path) -> None:
            log.info("Converting %s for %s...", checkpoint.scheme, self.name)
            self.export(checkpoint, stage, ExportOptions())

        if checkpoint.export_target:
            if not self.checks_as_it_loads:
                check_intact(checkpoint)
            return checkpoint.folder
        inputs = checkpoint.digest, checkpoint.pruned_shape.kept, *checkpoint.side_files().values()
        return CachedFolder(self.name, *inputs, packages=(*self.packages, *self.builders)).get(build)


class Converter(Exporter):
    """An exporter to another project's format, which has kernels for some symmetric integers and nothing else."""

    own_format = True
    mixes_float = False  # some layers of a quantized model may stay float

    @abstractmethod
    def takes(self, weights: Rounding) -> bool: ...

    def holds(self, schemes: Mapping[str, Scheme], shape: Shape) -> bool:
        roundings = {scheme.weights for scheme in schemes.values()}
        whole = self.mixes_float or not schemes or set(shape.linears()) <= set(schemes)
        return whole and all(each.type == "int" and each.symmetric and self.takes(each) for each in roundings)

    def obstacle(self, checkpoint: Checkpoint) -> str | None:
        weights = checkpoint.weights
        ordered = (weights.linear(name) for name in weights.schemes if f"{name}.weight_g_idx" in weights.tensors)
        return "its groups are scattered (actorder)" if any(each.column_order is not None for each in ordered) else None


def write_side_files(checkpoint: Checkpoint, folder: Path, **config: Any) -> None:
    """For a bundle that other programs open: with every tokenizer file, and no claim to be compressed-tensors."""
    files = {name: path.read_bytes() for name in TOKENIZER_FILES if (path := checkpoint.folder / name).is_file()}
    own = {key: value for key, value in checkpoint.config.items() if key != "quantization_config"}
    files |= checkpoint.side_files() | {"config.json": json.dumps(own | config, indent=2).encode()}
    for name, content in files.items():
        (folder / name).write_bytes(content)


def write_export_record(
    checkpoint: Checkpoint, folder: Path, target: str, weight_files: list[str], **more: Any
) -> None:
    scrub_files(folder)
    Record(
        kind="export",
        target=target,
        whisperq=VERSION,
        scheme=checkpoint.scheme,
        weight_files=weight_files,
        weight_bytes=sum((folder / name).stat().st_size for name in weight_files),
        file_digests=binary_digests(folder),
        checkpoint_digest=checkpoint.digest,
        checkpoint=source_record(checkpoint),
        **more,
    ).write(folder)


def source_record(checkpoint: Checkpoint) -> Record:
    """What an export says of its checkpoint. Evidence is about one runtime, so it stays behind."""
    record = checkpoint.record if checkpoint.record.kind else checkpoint.as_base()
    return without_paths(replace(record, settings=None, evidence=None))


def native_execution(record: Record, *more: str) -> Execution:
    """For a target that refuses whatever it has no kernel for."""
    kernels: Kernels = "unknown" if record.scheme == "unknown" else "native"
    return Execution(str(record.target), "cpu", str(record.scheme), kernels, (*(record.deviations or ()), *more))


def copy_model(model: Checkpoint, runtime: Runtime, folder: Path) -> Record:
    """The bundle where the runtime runs one, and otherwise the checkpoint. Returns the copy's record, unwritten."""
    if isinstance(runtime, Exporter):
        bundle = runtime.bundle(model)
        record = Record.read(bundle)
        _copy([bundle / name for name in record.model_files], folder)
        record = replace(record, file_digests=record.file_digests or binary_digests(folder))
        if not model.export_target:  # the cache may have built it for another copy of these weights
            record = replace(record, checkpoint=source_record(model))
    elif model.record.kind:
        record = model.record
        _copy([*model.weight_files, *(model.folder / name for name in record.model_files)], folder)
    else:
        record = _copy_foreign(model, folder)
    if runtime.steps and record.sinks is None and not model.export_target:
        record = replace(record, sinks=list(sinks_of(model)))
    scrub_files(folder)
    return without_paths(replace(record, settings=None, evidence=None))


def _copy_foreign(model: Checkpoint, folder: Path) -> Record:
    _copy([*model.digested_files, *(model.folder / name for name in (*_INDEXES, *TOKENIZER_FILES))], folder)
    for name, content in model.side_files().items():
        (folder / name).write_bytes(content)
    # What someone else's quantized checkpoint was made from is not known.
    origin = model.as_base() if model.scheme == FLOAT else Record(base_card=model.as_base().base_card)
    return replace(origin, kind="checkpoint", scheme=model.scheme, digest=model.digest)


def _copy(paths: list[Path], folder: Path) -> None:
    """The model was opened without those that are missing, so it does not need them."""
    for path in filter(Path.is_file, dict.fromkeys(paths)):
        shutil.copyfile(path, folder / path.name)
