"""Reading and writing single files. One is written whole or not at all."""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from whisperq.errors import InputError
from whisperq.system.limits import WHOLE_FILE_BYTES


def shipped(name: str) -> Path:
    """`recipes` or `calibration`: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).parents[1]
    inside = package / "shipped" / name
    return inside if inside.is_dir() else package.parent / name


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}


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
    """Writes through a symbolic link, and into a pipe or a device."""
    parts, how = [text] if isinstance(text, str) else text, "backslashreplace"  # a file name need not be valid Unicode
    if is_stream(path):
        with path.open("w", encoding="utf-8", errors=how) as file:
            file.writelines(parts)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = hidden_sibling(path)
    try:
        with draft.open("w", encoding="utf-8", errors=how) as file:
            keep_access(path, draft)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def keep_access(old: Path, new: Path) -> None:
    """What replaces a file or a folder is open to no more people than it was."""
    with suppress(FileNotFoundError):
        found, mode = old.stat(), stat.S_IMODE(old.stat().st_mode)
        if (found.st_uid, found.st_gid) != (new.stat().st_uid, new.stat().st_gid):
            try:
                os.chown(new, found.st_uid if os.geteuid() == 0 else -1, found.st_gid)
            except PermissionError:
                mode &= ~stat.S_IRWXG
        with suppress(PermissionError):  # some mounts have no modes
            new.chmod(mode)


def is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def signed(markdown: str) -> str:
    """With a last line by which `is_signed` can tell that nobody has edited it."""
    return f"{markdown}<!-- Written by whisperq: {hashlib.sha256(markdown.encode()).hexdigest()[:16]} -->\n"


def is_signed(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace") if path.suffix == ".md" and path.is_file() else ""
    return text == signed(text.rpartition("<!-- Written by")[0])


def check_writable(folder: Path) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot write into {folder}: {existing} is a file. Choose another --out.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write into {folder}: {existing} is read-only. Choose another --out.")


def check_output_file(out: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file.")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is this job's own input. Name another file.")
    if is_stream(out):  # nothing is replaced
        return
    target = Path(os.path.realpath(out))
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"--out {out} is a disk, a socket or a link to itself. Name a file.")
    check_writable(target.parent)
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Pass --overwrite to replace it, or name another file.")


def short_name(path: Path) -> str:
    """Its name, or as much of it as leaves room for more in the 255 bytes that a name may have."""
    name = os.fsencode(path.name)
    return path.name if len(name) <= 200 else name[:180].decode(errors="ignore") + hashlib.sha256(name).hexdigest()[:16]


def hidden_sibling(path: Path, kind: str = "partial") -> Path:
    return path.with_name(f".{short_name(path)}.{secrets.token_hex(4)}.{kind}")


def sample_clip() -> Path:
    """A few seconds of synthetic English, for proving that saved weights load and run."""
    return min((shipped("calibration") / "demo" / "calibration").glob("*.opus"))
