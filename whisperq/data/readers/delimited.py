"""Rows of a CSV or TSV file, as spreadsheets and people write them.

`csv` splits every well-formed row. Over a whole file it fails the tests of stray quotes, since one swallows the rows
after it, and it has no notion of a title above the header.
"""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from whisperq.audio.decode import SUFFIXES
from whisperq.data.readers.text import Lines
from whisperq.errors import InputError
from whisperq.system.limits import LINE_CHARACTERS

Table = tuple[list[str], Iterator[tuple[int, list[str]]]]  # (header, rows with their numbers)

_DELIMITERS = ",\t;|"
TITLE_LINES = 50  # that may come before the header
_CELL_LINES = 1000  # that one quoted cell may span
_AUDIO_NAME = re.compile(f'({"|".join(map(re.escape, sorted(SUFFIXES)))})"?\\s*(?:[,;|\t]|$)', re.IGNORECASE)


def read_table(
    path: Path, lines: Lines, is_audio_column: Callable[[str], bool], quoting: bool = False
) -> tuple[Table, str]:
    """Also returns the separator. With no audio column in sight, the first line is the header."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))
    opening = list(islice(lines, TITLE_LINES))
    splits = [
        (place, delimiter, _quoted(line, delimiter) or line.split(delimiter))
        for place, (_, line) in enumerate(opening)
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True)
    ]
    if not splits:
        return ([], iter(())), ","
    named = [split for split in splits if any(map(is_audio_column, split[2]))]
    # A title may be the one word "Audio".
    place, delimiter, header = next((split for split in named if sum(map(bool, split[2])) > 1), (named or splits)[0])
    # Tab-separated transcripts hold bare quotation marks (Common Voice), unless the writer quotes its header too.
    quoting = quoting or delimiter != "\t" or '"' in opening[place][1]
    return (header, _rows(path, chain(opening[place + 1 :], lines), header, delimiter, quoting)), delimiter


def _rows(
    path: Path, lines: Lines, header: list[str], delimiter: str, quoting: bool
) -> Iterator[tuple[int, list[str]]]:
    width, returned = len(header), list[tuple[int, str]]()  # lines that were looked at and put back, the next last
    while taken := returned.pop() if returned else next(lines, None):
        number, line = taken
        cells = line.split(delimiter)
        if '"' in line:
            quoted = quoting or len(cells) != width  # a cell that holds a tab or a line break
            cells = _with_quotes(line, lines, returned, delimiter, width) if quoted else list(map(_unwrapped, cells))
        if not "".join(cells).strip() or cells == header:  # joined files repeat it
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {number} has {len(cells)} cells and the header has {width}. "
                f"Put text that holds {delimiter!r} in double quotes, and write a quote inside it twice."
            )
        yield number, cells


def _with_quotes(line: str, lines: Lines, returned: list[tuple[int, str]], delimiter: str, width: int) -> list[str]:
    """A quote that breaks the format's rules is text. It never swallows a line that names an audio file."""
    if cells := _quoted(line, delimiter):
        return cells
    ahead: list[tuple[int, str]] = []
    size = len(line)
    while len(ahead) < _CELL_LINES and size < LINE_CHARACTERS and line.count('"') % 2:
        if not (taken := returned.pop() if returned else next(lines, None)):
            break
        ahead.append(taken)
        size += len(taken[1])
        closes = taken[1].count('"') % 2
        # The line that closes a cell may go on to name the audio.
        if _AUDIO_NAME.search(taken[1].partition('"')[0]) or (
            not closes and taken[1].count(delimiter) == width - 1 > 1
        ):
            break
        if closes:
            if cells := _quoted("\n".join([line, *(text for _, text in ahead)]), delimiter):
                return cells
            break
    returned += reversed(ahead)
    return list(map(_unwrapped, line.split(delimiter)))


def _quoted(text: str, delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader([text.rstrip(" ")], delimiter=delimiter, strict=True, skipinitialspace=True), None)
    except csv.Error:
        return None


def _unwrapped(cell: str) -> str:
    """Undoes a writer's quoting where it is plain to see: quotes doubled inside, or a file's name."""
    inner = cell[1:-1]
    wrapped = len(cell) > 2 and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if wrapped and ('""' in inner or _AUDIO_NAME.search(inner)) else cell
