"""Whether a folder still holds the weights that its record describes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from whisperq.errors import InputError
from whisperq.system.cache import file_digest

if TYPE_CHECKING:
    from whisperq.checkpoint import Checkpoint

_TEXT = (".json", ".txt", ".md", ".yaml", ".sh")  # a user may edit these


def binary_digests(folder: Path) -> dict[str, str]:
    return {path.name: file_digest(path) for path in sorted(folder.iterdir()) if path.suffix not in _TEXT}


@contextmanager
def checking_intact(model: "Checkpoint") -> Iterator[None]:
    """Around a load that is safe on damaged files. They are hashed meanwhile, and their fault is the one reported."""
    with ThreadPoolExecutor(1) as pool:
        checked = pool.submit(check_intact, model)
        try:
            yield
        finally:
            checked.result()


def check_intact(model: "Checkpoint") -> None:
    """Someone else's checkpoint, and an export of an earlier release, have no digest to be held against."""
    record = model.record
    binaries = (model.folder / name for name in record.model_files if Path(name).suffix not in _TEXT)
    if missing := [path.name for path in binaries if not path.is_file()]:
        raise InputError(f"{model.name} lacks {', '.join(missing)}. Copy the whole folder, or make it again.")
    digests = {model.folder / name: digest for name, digest in (record.file_digests or {}).items()}
    changed = [path.name for path, digest in digests.items() if not (path.is_file() and file_digest(path) == digest)]
    if not model.export_target and record.digest and record.digest != model.digest:
        changed = [path.name for path in model.digested_files]
    if changed:
        raise InputError(
            f"The weights of {model.name} ({', '.join(changed)}) do not match the digest in its record: they were "
            "damaged or changed since it was made. Copy the folder again, or make it again."
            + " If you changed them yourself, delete its whisperq.json."
            * (not model.export_target)
        )
    if model.export_target and model.provenance.digest not in (None, model.digest):
        raise InputError(
            f"{model.name} was exported from weights that did not match the digest in their record. "
            "Quantize the model again, and export that."
        )
