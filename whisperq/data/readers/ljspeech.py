"""LJSpeech's `id|text|normalized text`, which has no header. The last cell has numbers as they were spoken."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from whisperq.data.readers.paths import PathBase
from whisperq.data.readers.text import Lines
from whisperq.errors import InputError


def is_ljspeech(opening: list[str], is_audio_column: Callable[[str], bool]) -> bool:
    barred = [line.split("|") for line in opening if line.strip() and not _is_remark(line)]
    if not barred or not barred[0][1:] or not re.fullmatch(r"[^,;\t]+", barred[0][0]):
        return False
    full = next((cells for cells in barred if "".join(cells[1:]).strip()), [])  # the first below any title
    return not any(map(is_audio_column, barred[0] + full))


def is_clip_row(path: Path, cells: list[str]) -> bool:
    """For the same layout with another separator, where a third cell could as well be a speaker."""
    reworded = len(cells) == 3 and SequenceMatcher(None, cells[1][:200], cells[2][:200]).ratio() > 0.6
    return (len(cells) == 2 or reworded) and PathBase(path.parent).has(cells[0].strip())


def read_ljspeech(path: Path, lines: Lines) -> Iterator[tuple[int, str, str]]:
    """(line number, id, text)"""
    begun = False
    for number, line in lines:
        if not line.strip("| \t") or (not begun and _is_remark(line)):
            continue
        name, *texts = line.split("|")
        if not texts or "".join(texts[2:]).strip():
            raise InputError(f"{path}, line {number} has {1 + len(texts)} cells. Write id|text or id|text|normalized.")
        if name.startswith('"'):  # a spreadsheet's quotes: the corpus's own are only in its texts
            name, *texts = (re.sub(r'^"(.*)"$', r"\1", cell.strip()).replace('""', '"') for cell in (name, *texts))
        text = texts[:2][-1].strip() or texts[0]
        # A row with neither a text nor a file, above all others, is a title.
        if begun := begun or bool(text.strip()) or PathBase(path.parent).has(name.strip()):
            yield number, name, text


def _is_remark(line: str) -> bool:
    return line.startswith("#") and "|" not in line
