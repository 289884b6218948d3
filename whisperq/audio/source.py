"""Where a recording's bytes come from: a path, or a caller's file object."""

import errno
import io
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
        self.pace: Callable[[], None] = lambda: None  # called all through a reading, which it may hold up or end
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
        return cast(BinaryIO, _Cursor(self.file, self.size))


@dataclass(frozen=True)
class Part:
    """Some bytes of a source, as a file of their own that begins with `header`."""

    whole: "Source"
    start: int
    end: int
    header: bytes = b""

    @property
    def size(self) -> int:
        return len(self.header) + self.end - self.start

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[BinaryIO]:
        with self.whole.open("rb") as file:
            yield cast(BinaryIO, _Cursor(file, self.size, self.start, self.header))


class _Cursor(io.RawIOBase):
    """It has a position of its own, and no name for FFmpeg to guess a format from."""

    def __init__(self, file: IO[bytes], size: int, start: int = 0, header: bytes = b"") -> None:
        self._file, self._size, self._start, self._header, self._at = file, size, start, header, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._at = at
        return at

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._size, self._at + size)
        data = self._header[self._at : end]
        if (left := end - self._at - len(data)) > 0:
            self._file.seek(self._start + self._at + len(data) - len(self._header))
            data += self._file.read(left)
        self._at += len(data)
        return data


Source = Path | Contents | Part
Given = Source | IO[bytes] | bytes | bytearray | memoryview


def source_of(given: Given) -> Source:
    return given if isinstance(given, Source) else Contents(given)


def size_of(source: Source) -> int:
    return source.stat().st_size if isinstance(source, Path) else source.size
