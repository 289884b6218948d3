"""Where whisperq's files live, and how they are written: whole or not at all."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from whisperq.errors import InputError
from whisperq.limits import WHOLE_FILE_BYTES

PathLike = str | os.PathLike[str]

# In every checkpoint and export of ours. It says how the folder was made, and which files belong to it.
RECORD = "whisperq.json"
RECORD_VERSION = 1


def shipped(name: str) -> Path:
    """`recipes` or `calibration`: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).parent
    inside = package / "shipped" / name
    return inside if inside.is_dir() else package.parent / name


def cache_folder() -> Path:
    if chosen := os.environ.get("WHISPERQ_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whisperq"


def read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > WHOLE_FILE_BYTES:
            raise ValueError(f"it is over the limit of {WHOLE_FILE_BYTES // 10**6} MB")
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Restore it from the original.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object. Restore it from the original.")
    return content


def write_text(path: Path, text: str | Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = hidden_sibling(path)
    try:
        # A file name need not be valid Unicode.
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines([text] if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def signed(markdown: str) -> str:
    """With a last line by which `is_signed` can tell that nobody has edited it."""
    return f"{markdown}<!-- Written by whisperq: {hashlib.sha256(markdown.encode()).hexdigest()[:16]} -->\n"


def is_signed(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace") if path.suffix == ".md" and path.is_file() else ""
    return text == signed(text.rpartition("<!-- Written by")[0])


def read_record(folder: Path) -> dict[str, Any]:
    """The folder's record, or nothing if someone else made the folder."""
    if not (folder / RECORD).is_file():
        return {}
    record = read_json(folder / RECORD)
    version = record.get("format_version")
    if not isinstance(version, int) or version > RECORD_VERSION:
        raise InputError(f"{folder / RECORD} has format version {version}, which needs a newer whisperq. Upgrade it.")
    return record


def write_record(folder: Path, kind: str, facts: dict[str, Any]) -> None:
    names = sorted({path.name for path in folder.iterdir()} | {RECORD})
    write_json(folder / RECORD, {"format_version": RECORD_VERSION, "kind": kind, **facts, "files": names})


def file_digest(path: Path) -> str:
    """SHA-256 of a large file, remembered for as long as the file stays untouched."""
    stat = path.stat()
    identity = repr((str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    memo = cache_folder() / "digests" / hashlib.sha256(identity.encode()).hexdigest()
    if memo.is_file():
        return memo.read_text()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # a full cache only costs time
        write_text(memo, digest)
    return digest


def check_writable(folder: Path) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot write into {folder}: {existing} is a file. Choose another --out.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write into {folder}: {existing} is read-only. Choose another --out.")


def check_output_file(out: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    check_writable(out.parent)
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file.")
    if out.resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"--out {out} is this job's own input. Name another file.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Pass --overwrite to replace it, or name another file.")


def check_output_folder(out: Path, overwrite: bool, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuses, before any work, a folder that `staged_folder` must not replace. Inputs may be names, and not paths."""
    check_writable(out)
    for path in (Path(given).expanduser() for given in inputs if given):
        if path.exists() and path.resolve().is_relative_to(out.resolve()):
            raise InputError(f"--out {out} would replace this job's own input, {path}. Choose another folder.")
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError(f"--out {out} holds the current folder. Name a new folder inside it.")
    if out.exists() and any(out.iterdir()):
        if not read_record(out):
            raise InputError(f"{out} holds files that whisperq did not write. Choose a new or empty folder.")
        if not overwrite:
            raise InputError(f"{out} already exists. Pass --overwrite to replace it, or choose another folder.")


def hidden_sibling(path: Path, kind: str = "partial") -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.{kind}")
