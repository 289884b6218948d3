"""Text files as people save them, line by line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from whisperq.errors import InputError
from whisperq.system.limits import LINE_CHARACTERS, MANIFEST_BYTES, check_size
from whisperq.system.progress import log

Lines = Iterator[tuple[int, str]]  # (number, text)

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # chardet's names for files with a byte order mark
_WESTERN = "cp1252"
# Left free, a detector misguesses short Western tables.
_CANDIDATES = (*_MARKED, "ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", _WESTERN)
_BLOCK = 1 << 16
_WAY_OUT = "Name its encoding with --encoding, such as cp1250 or gbk, or save it as UTF-8."


@dataclass
class TextFiles:
    """The text files of one job, which warns of a guess only once."""

    encoding: str | None = None
    quiet: bool = False

    def lines(self, path: Path, longest: int = LINE_CHARACTERS) -> Lines:
        """Without their endings. Blank ones are included."""
        check_size(path, MANIFEST_BYTES, "Split it.")
        found = _detected(path)
        encoding = found if found in _MARKED else self.encoding or found
        if encoding is None:
            raise InputError(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. {_WAY_OUT}")
        guessed, number = encoding == _WESTERN and not self.encoding, 0
        with path.open(encoding=encoding) as file:
            try:
                for number, line in enumerate(iter(partial(file.readline, longest + 1), ""), 1):
                    if len(line) > longest:
                        raise InputError(
                            f"{path}, line {number} is over the limit of {longest:,} characters. Split it."
                        )
                    if guessed and not self.quiet and not line.isascii():
                        self._warn(path, number, line.strip())
                    # Fixed-width exports pad with NUL, and joined files have a mark in the middle.
                    yield number, line.rstrip("\n").replace("\0", "").lstrip("\ufeff")
            except UnicodeError as error:
                raise InputError(f"{path}, line {number + 1} or a later one is not {encoding}. {_WAY_OUT}") from error

    def _warn(self, path: Path, number: int, line: str) -> None:
        self.quiet = True
        start = max(0, len(re.split(r"[^\0-\x7f]", line, maxsplit=1)[0]) - 40)
        shown = line[start : start + 120]
        log.warning(
            "%s is read as Windows-1252, so line %d has %r. If that is wrong: %s", path, number, shown, _WAY_OUT
        )


def read_lines(path: Path, encoding: str | None = None) -> Lines:
    return TextFiles(encoding).lines(path)


def without_fences(lines: Lines) -> Lines:
    """What is copied from a chat or a README brings its code fence along."""
    return (own for own in lines if not (own[1].startswith("```") and re.fullmatch(r"`+\w*\s*", own[1])))


def _detected(path: Path) -> str | None:
    import chardet

    with path.open("rb") as file:
        # A manifest can be gigabytes, and its first accent can come late.
        sample = opening = file.read(_BLOCK)
        while sample and sample.isascii():
            sample = file.read(_BLOCK)
        sample = sample + file.read(_BLOCK) if sample else opening
    return chardet.detect(sample, include_encodings=_CANDIDATES, no_match_encoding=None, compat_names=False)["encoding"]
