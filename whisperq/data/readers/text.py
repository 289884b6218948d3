"""Text files as people save them, line by line."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from whisperq.errors import InputError
from whisperq.system.limits import LINE_CHARACTERS, MANIFEST_BYTES, check_size

Lines = Iterator[tuple[int, str]]  # (number, text)

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_CHUNK = 1 << 16
# What Windows-1252 never writes: UTF-8's sequences, and the runs of high bytes that other scripts make
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|[\x80-\xff]{4}")


def read_lines(path: Path, longest: int = LINE_CHARACTERS) -> Lines:
    """Without their endings. Blank ones are included."""
    check_size(path, MANIFEST_BYTES, "Split it.")
    encoding = _encoding(path)
    # Bytes that do not decode become lone surrogates, so that their line can be named.
    with path.open(encoding=encoding, errors="surrogateescape" if encoding == "cp1252" else "strict") as file:
        number = 0
        try:
            for number, line in enumerate(iter(partial(file.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    raise InputError(f"{path}, line {number} is over the limit of {longest:,} characters. Split it.")
                if "\0" in line or (encoding == "cp1252" and not line.isascii() and not _is_western(line)):
                    raise InputError(
                        f"{path}, line {number} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
                    )
                yield number, line.rstrip("\n").lstrip("\ufeff")  # joined files have a mark in the middle
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path}, line {number + 1} or a later one is not valid {encoding}. Save it as UTF-8."
            ) from error


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        opening = file.read(4)
        if marked := next((name for mark, name in _MARKS.items() if opening.startswith(mark)), None):
            return marked
        if len(opening) == 4 and (opening[0] == opening[2] == 0) != (opening[1] == opening[3] == 0):
            return "utf-16-le" if opening[0] else "utf-16-be"
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(partial(file.read, _CHUNK), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


def _is_western(line: str) -> bool:
    try:
        return not _NOT_WESTERN.search(line.encode("cp1252")) and not line.startswith("ï»¿")
    except UnicodeEncodeError:
        return False
