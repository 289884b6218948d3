"""The one cache: folders that are built once, checked on every use, and dropped when they are the least used."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from whisperq.errors import InputError
from whisperq.system.files import read_json, write_json, write_text
from whisperq.system.limits import positive_setting
from whisperq.system.machine import package_versions
from whisperq.system.progress import log
from whisperq.system.staging import held, lock, stage_beside

_DEFAULT_GB = 20
_DIGESTS = "digests"
_BLOCK_BYTES = 4096  # the least that a file takes on a disk
_opened: dict[Path, int | None] = {}  # the locks that keep other runs from dropping what this process uses


def cache_folder() -> Path:
    if chosen := os.environ.get("WHISPERQ_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whisperq"


def digest_of(*parts: object) -> str:
    content = b"".join(part if isinstance(part, bytes) else ascii(part).encode() for part in parts)
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    """SHA-256 of a large file, remembered for as long as the file stays untouched."""
    stat = path.stat()
    identity = digest_of((stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    memo = cache_folder() / _DIGESTS / identity
    with suppress(OSError, ValueError):
        if len(bytes.fromhex(digest := memo.read_text())) == 32:
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # a full cache only costs time
        write_text(memo, digest)
    return digest


class CachedFolder:
    """Keyed by its inputs, by whisperq's own code, and by the versions of the `packages` that build it."""

    def __init__(self, kind: str, *inputs: object, packages: Sequence[str] = ()) -> None:
        self.folder = cache_folder() / kind / digest_of(_code_digest(), package_versions(*packages), *inputs)[:24]
        self._listing = self.folder.with_suffix(".json")  # each file's digest

    def find(self) -> Path | None:
        """The folder, if it is there and is as it was built. It then stays until this process ends."""
        with suppress(OSError, InputError):
            before, _opened[self.folder] = _opened.get(self.folder), lock(self.folder, shared=True)
            if before is not None:
                os.close(before)
            if all(file_digest(self.folder / name) == own for name, own in read_json(self._listing).items()):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(self.folder)
                return self.folder
        return None

    def get(self, build: Callable[[Path], object]) -> Path:
        """Where needed, `build` fills an empty folder. Of several runs, one builds and the others wait."""
        if self.find():
            return self.folder
        from filelock import FileLock

        limit = positive_setting("WHISPERQ_CACHE_GB", _DEFAULT_GB, "gigabytes") * 1e9
        with FileLock(self.folder.with_suffix(".lock")):
            if not self.find():
                if self._listing.exists():
                    log.warning("%s in the cache is damaged, and is built again.", self.folder)
                _remove(self.folder)
                with stage_beside(self.folder, lambda stage: stage.rename(self.folder)) as stage:
                    build(stage)
                self.find()  # for its lock
                write_json(self._listing, {path.name: file_digest(path) for path in self.folder.iterdir()})
        _shrink(limit)
        return self.folder


@cache
def _code_digest() -> str:
    return digest_of(*map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))


def _shrink(limit: float) -> None:
    """Only names of the cache's own making count, since the folder may hold other things."""
    root, digit, entries = cache_folder(), "[0-9a-f]", []
    for path in (*root.glob(f"*/{digit * 24}/"), *root.glob(f"{_DIGESTS}/{digit * 64}")):
        with suppress(OSError):  # another run may be dropping it
            size = sum(file.lstat().st_size for file in path.iterdir()) if path.is_dir() else _BLOCK_BYTES
            entries.append((path.stat().st_mtime_ns, size, path))
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total > limit and path not in _opened:
            with suppress(OSError), held(path) as unused:
                if unused:
                    _remove(path)
                    total -= size


def _remove(path: Path) -> None:
    path.with_suffix(".json").unlink(missing_ok=True)
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
