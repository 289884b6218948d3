"""Folders that appear whole or not at all, also after a kill and beside another run."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from whisperq.errors import InputError
from whisperq.system.files import hidden_sibling, is_stream, keep_access, short_name

_SCRATCH = "whisperq-scratch-"


def lock(folder: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the folder's lock until it is closed, or the process dies. None: another has it.

    The folder itself is locked, where filelock would leave a file among the user's. A shared lock waits.
    """
    if os.name != "posix":
        return os.open(os.devnull, os.O_RDONLY)
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:  # some network file systems have no locks
        pass
    return descriptor


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Yields whether this process got the folder's lock."""
    descriptor = lock(folder)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def sole_writer(out: Path, name: Path | None = None) -> Iterator[Path]:
    """For a folder that is filled bit by bit. Folders that it had to make go again if they stay empty."""
    made = [path for path in (out, *out.parents) if not path.exists()]
    out.mkdir(parents=True, exist_ok=True)
    with held(out) as ours:
        if not ours:
            raise _busy(name or out)
        try:
            yield out
        finally:
            for path in made:
                with suppress(OSError):
                    path.rmdir()


@contextmanager
def sole_writer_of(file: Path) -> Iterator[None]:
    """For a file that is written only after long work. A hidden folder beside it holds the lock."""
    out = file.resolve()
    with nullcontext() if is_stream(file) else sole_writer(out.with_name(f".{short_name(out)}.busy"), file) as claim:
        try:
            yield
        finally:
            if claim:
                shutil.rmtree(claim, ignore_errors=True)  # also one that a killed run left


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. It can hold hours of audio, so those that killed runs left behind are cleared too."""
    with TemporaryDirectory(prefix=_SCRATCH) as name, held(folder := Path(name)):
        with held(folder) as lockless:  # without locks, a live one cannot be told from a dead one
            for other in () if lockless else folder.parent.glob(f"{_SCRATCH}????????"):
                with suppress(OSError):
                    if other.is_dir() and other.lstat().st_uid == os.getuid():
                        _clear_if_dead(other)
        yield folder


@contextmanager
def stage_beside(out: Path, put_in_place: Callable[[Path], object]) -> Iterator[Path]:
    """Yields a hidden folder. When the block succeeds, it is written to disk and handed to `put_in_place`."""
    stage = hidden_sibling(out)
    stage.mkdir(parents=True)
    try:
        with held(stage):
            if _clear_dead_stages(out, stage):
                raise _busy(out)
            keep_access(out, stage)
            yield stage
            for path in stage.iterdir():
                if path.is_file() and not path.is_symlink():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())  # a full disk may say so only now
                    keep_access(out / path.name, path)
            put_in_place(stage)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _clear_dead_stages(out: Path, own: Path) -> bool:
    """Returns whether another process has a live one."""
    alive = False
    for stage in set(hidden_siblings(out, "partial")) - {own}:
        with suppress(OSError):
            alive |= not _clear_if_dead(stage)
    return alive


def _clear_if_dead(folder: Path) -> bool:
    with held(folder) as dead:
        if dead and os.name == "posix" and any(folder.iterdir()):  # an empty one may be about to be locked
            shutil.rmtree(folder)
        return dead


def hidden_siblings(out: Path, kind: str) -> list[Path]:
    return [path for path in out.parent.glob(f".{escape(short_name(out))}.{'[0-9a-f]' * 8}.{kind}") if path.is_dir()]


def _busy(out: Path) -> InputError:
    return InputError(f"Another whisperq run is writing {out}. Wait for it, or choose another --out.")
