"""Text files as people save them, line by line."""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from whisperq.errors import InputError
from whisperq.system.limits import LINE_CHARACTERS, MANIFEST_BYTES, check_size

Lines = Iterator[tuple[int, str]]  # (number, text)

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # chardet's names for files with a byte order mark
_BLOCK = 1 << 16
_WAY_OUT = "Name its encoding with --encoding, such as cp1250 or gbk, or save it as UTF-8."
_UNSCORED = "ignore_time_segment_in_scoring"  # NIST's mark for speech that nobody wrote down


def read_lines(path: Path, encoding: str | None = None, longest: int = LINE_CHARACTERS) -> Lines:
    """Without their endings. Blank ones are included."""
    check_size(path, MANIFEST_BYTES, "Split it.")
    found, number = _detected(path), 0
    if not (encoding := found if found in _MARKED else encoding or found):
        raise InputError(f"{path} is not text. {_WAY_OUT}")
    with path.open(encoding=encoding) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    raise InputError(f"{path}, line {number} is over the limit of {longest:,} characters. Split it.")
                # Fixed-width exports pad with NUL, and joined files have a mark in the middle.
                yield number, line.rstrip("\n").replace("\0", "").lstrip("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{path}, line {number + 1} or a later one is not {encoding}. {_WAY_OUT}") from error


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
    return chardet.detect(sample, compat_names=False)["encoding"]


def transcript(text: str | None) -> str | None:
    """None where the clip is not transcribed. Accents and spaces are spelled one way, whatever saved the file."""
    if text is None or _UNSCORED in text.lower():
        return None
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
