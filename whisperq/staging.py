"""Folders that appear whole or not at all, also after a kill and beside another run."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from whisperq.errors import InputError
from whisperq.files import hidden_sibling, is_signed, read_record

_REPLACED = "replaced"
_SCRATCH = "whisperq-scratch-"


@contextmanager
def _held(folder: Path) -> Iterator[bool]:
    """Yields whether this process got the folder's lock. The system lets go of it when the process dies."""
    if os.name != "posix":
        yield True
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            got = True
        except OSError as error:
            got = not isinstance(error, BlockingIOError)  # some network file systems have no locks
        yield got
    finally:
        os.close(descriptor)


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """For a folder that is filled bit by bit. Folders that it had to make go again if they stay empty."""
    made = [path for path in (out, *out.parents) if not path.exists()]
    out.mkdir(parents=True, exist_ok=True)
    with _held(out) as ours:
        if not ours:
            raise _busy(out)
        try:
            yield
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. It can hold hours of audio, so those that killed runs left behind are cleared too."""
    with TemporaryDirectory(prefix=_SCRATCH) as name, _held(folder := Path(name)):
        with _held(folder) as lockless:  # without locks, a live one cannot be told from a dead one
            for other in () if lockless else folder.parent.glob(f"{_SCRATCH}????????"):
                with suppress(OSError):
                    if other.is_dir() and other.lstat().st_uid == os.getuid():
                        _clear_if_dead(other)
        yield folder


@contextmanager
def staged_folder(out: Path, *, keep_existing: bool = False) -> Iterator[Path]:
    """Yields a hidden folder that becomes `out` when the block succeeds.

    Files that a user added to an earlier `out` move into the new one. With `keep_existing`, other processes may
    build the same folder at once, and the first to finish wins.
    """
    out = out.resolve()
    stage = hidden_sibling(out)
    stage.mkdir(parents=True)
    try:
        with _held(stage):
            if _clear_dead_stages(out, stage) and not keep_existing:
                raise _busy(out)
            finish_replacing(out)
            yield stage
            for path in stage.iterdir():
                if path.is_file() and not path.is_symlink():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())  # a full disk may say so only now
            _put_in_place(stage, out, keep_existing)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _put_in_place(stage: Path, out: Path, keep_existing: bool) -> None:
    try:
        stage.rename(out)
    except OSError:
        if not out.is_dir():
            raise
        if not keep_existing:
            out.rename(hidden_sibling(out, _REPLACED))
            stage.rename(out)
            finish_replacing(out)


def finish_replacing(out: Path) -> None:
    """Also mends a replacement that was killed halfway: the old folder comes back, or the user's files move over."""
    for old in _siblings(out.resolve(), _REPLACED):
        if not out.exists():
            old.rename(out)
            continue
        ours = set(read_record(old).get("files", ()))
        for path in list(old.iterdir()):
            if path.name not in ours and not is_signed(path):  # a model card is about the old weights
                place = out / path.name
                while place.exists():
                    place = place.with_name(f"{place.name}.kept")
                path.rename(place)
        shutil.rmtree(old.rename(hidden_sibling(out.resolve())))


def _clear_dead_stages(out: Path, own: Path) -> bool:
    """Returns whether another process has a live one."""
    alive = False
    for stage in set(_siblings(out, "partial")) - {own}:
        with suppress(OSError):
            alive |= not _clear_if_dead(stage)
    return alive


def _clear_if_dead(folder: Path) -> bool:
    with _held(folder) as dead:
        if dead and os.name == "posix" and any(folder.iterdir()):  # an empty one may be about to be locked
            shutil.rmtree(folder)
        return dead


def _siblings(out: Path, kind: str) -> list[Path]:
    return [path for path in out.parent.glob(f".{escape(out.name)}.{'[0-9a-f]' * 8}.{kind}") if path.is_dir()]


def _busy(out: Path) -> InputError:
    return InputError(f"Another whisperq run is writing {out}. Wait for it, or choose another --out.")
