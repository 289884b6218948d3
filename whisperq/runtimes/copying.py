"""Copying all that a runtime needs of a model into one folder, which then depends on nothing outside it."""

import shutil
from dataclasses import replace
from pathlib import Path

from whisperq.checkpoint import FLOAT, TOKENIZER_FILES, Checkpoint, Record
from whisperq.checkpoint.integrity import binary_digests
from whisperq.checkpoint.portable import scrub_files, without_paths
from whisperq.decoding.sinks import sinks_of
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.bundles import Exporter, source_record

_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")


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
