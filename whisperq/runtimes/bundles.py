"""A bundle: a model in one runtime's own format, with its tokenizer and our record. An export is a bundle."""

import hashlib
import json
from importlib import import_module
from pathlib import Path
from typing import Any

from whisperq import __version__
from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.vocabulary import TOKENIZER_FILES
from whisperq.decoding.engine import Execution
from whisperq.errors import InputError
from whisperq.files import RECORD, cache_folder, write_record
from whisperq.progress import log
from whisperq.staging import staged_folder


def bundle_for(checkpoint: Checkpoint, target: str) -> Path:
    """The folder itself if it is a bundle. Otherwise one from the cache, which is keyed by content."""
    if checkpoint.export_target:
        return checkpoint.folder
    module = import_module(f"whisperq.runtimes.{target}")
    key = hashlib.sha256(checkpoint.digest.encode())
    # The builder's source is in the key, so no other release's bundles are ever reused.
    sources = sorted(Path(__file__).with_name(target).glob("*.py"))
    for content in (*checkpoint.side_files().values(), *map(Path.read_bytes, sources), __version__.encode()):
        key.update(content)
    folder = cache_folder() / target / key.hexdigest()[:24]
    if not (folder / RECORD).is_file():
        log.info("Converting %s for %s...", checkpoint.scheme, target)
        with staged_folder(folder, keep_existing=True) as stage:
            module.export(checkpoint, stage)
    return folder


def write_side_files(checkpoint: Checkpoint, folder: Path, **config: Any) -> None:
    """For a bundle that other programs open: with every tokenizer file, and no claim to be compressed-tensors."""
    files = {name: path.read_bytes() for name in TOKENIZER_FILES if (path := checkpoint.folder / name).is_file()}
    own = {key: value for key, value in checkpoint.config.items() if key != "quantization_config"}
    files |= checkpoint.side_files() | {"config.json": json.dumps(own | config, indent=2).encode()}
    for name, content in files.items():
        (folder / name).write_bytes(content)


def write_export_record(
    checkpoint: Checkpoint, folder: Path, target: str, weight_files: list[str], **facts: Any
) -> None:
    common = {
        "target": target,
        "whisperq": __version__,
        "scheme": checkpoint.scheme,
        "weight_files": weight_files,
        "weight_bytes": sum((folder / name).stat().st_size for name in weight_files),
        "checkpoint_digest": checkpoint.digest,
        "checkpoint": checkpoint.record or checkpoint.as_base(),
    }
    write_record(folder, "export", facts | common)


def native_execution(record: dict[str, Any], *more: str) -> Execution:
    """For a target that refuses whatever it has no kernel for."""
    kernels = "unknown" if record["scheme"] == "unknown" else "native"
    return Execution(record["target"], "cpu", record["scheme"], kernels, (*record["deviations"], *more))  # type: ignore[arg-type]


def unloadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} cannot be loaded ({cause}). Export it again or, if it is cached, delete its folder.")
