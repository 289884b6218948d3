"""Where a recording's bytes come from: a path, or a caller's file object."""

import errno
import io
import os
import shutil
import weakref
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO, cast

from whisperq.errors import InputError

_HELD_BYTES = 16_000_000  # of a stream that cannot seek; more goes to a temporary file


class Contents:
    """A binary file object, from its start. Like a path, it can be open several times at once.

    Only messages see its name. The object is never closed here.
    """

    def __init__(self, file: IO[bytes] | bytes | bytearray | memoryview, name: str | None = None) -> None:
        own = getattr(file, "name", None)
        self._name = name or (own if isinstance(own, str) and own else "The audio")
        file = io.BytesIO(file) if isinstance(file, bytes | bytearray | memoryview) else file
        try:
            if not isinstance(file.read(0), bytes):
                raise ValueError("it is open as text")
            if not (hasattr(file, "seekable") and file.seekable()):
                copy = SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115 (it lives as long as this object)
                weakref.finalize(self, copy.close)
                shutil.copyfileobj(file, copy)
                file = copy
            file.seek(0, os.SEEK_END)
            self.file, self.size = file, file.tell()
        except (OSError, ValueError) as error:
            raise InputError(f"{self} cannot be read ({error}). Open it with the mode 'rb'.") from error

    def __str__(self) -> str:
        return self._name

    def open(self, mode: str = "rb") -> BinaryIO:
        return cast(BinaryIO, _Cursor(self))

    def abandon(self) -> None:
        """From any thread. Every reading of it comes to the end."""
        self.size = 0


class _Cursor(io.RawIOBase):
    """It has a position of its own, and no name for FFmpeg to guess a format from."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._file, self._at = contents, contents.file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._contents.size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._at = at
        return at

    def read(self, size: int = -1) -> bytes:
        if (left := self._contents.size - self._at) <= 0:
            return b""
        self._file.seek(self._at)
        self._at += len(data := self._file.read(left if size < 0 else min(size, left)))
        return data


Source = Path | Contents
Given = Source | IO[bytes] | bytes | bytearray | memoryview


def source_of(given: Given) -> Source:
    return given if isinstance(given, Path | Contents) else Contents(given)


def size_of(source: Source) -> int:
    return source.size if isinstance(source, Contents) else source.stat().st_size
