"""Manifests with one row a clip: CSV, TSV, a spreadsheet, JSON Lines, a JSON list, and LJSpeech's."""

import json
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import chain, islice
from pathlib import Path
from typing import Any

from whisperq.data.clip import Entry
from whisperq.data.readers.columns import ColumnChoice, Columns
from whisperq.data.readers.delimited import TITLE_LINES, Table, read_table
from whisperq.data.readers.paths import PathBase
from whisperq.data.readers.sheets import is_sheet_header
from whisperq.data.readers.text import Lines, read_lines, without_fences
from whisperq.data.readers.timing import SCALES, lacks_unit
from whisperq.data.readers.workbooks import is_workbook, read_workbook
from whisperq.errors import InputError
from whisperq.system.limits import LINE_CHARACTERS, WHOLE_FILE_BYTES, check_size

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".ndjson")

Rows = Iterator[tuple[str, Columns, dict[Any, Any]]]  # (its place in the file, the columns, the cells)
_UNITS = (*SCALES, "samples", "frames")
_NO_SCALE = re.compile(r"|[-–%#]|k?hz|db|[hms]+(?::[hms]+)+(?:[.,]\w+)?")
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|totale|average|mean|合计|合計):?", re.IGNORECASE)
_FIGURE = re.compile(r"[\d\s.,:]*s?")


def read_manifest(path: Path, choice: ColumnChoice | None = None, root: Path | None = None) -> Iterator[Entry]:
    """Entries are named from `root`, so that two subfolders may each hold an `a.wav`."""
    home = PathBase(path.parent)
    prefix = "".join(f"{part}/" for part in path.parent.relative_to(root or path.parent).parts)
    for place, columns, row in _rows(path, choice or ColumnChoice()):
        name = row.get(columns.audio)
        name = name.get("path") if isinstance(name, dict) else name
        if not isinstance(name, str) or not (name := name.strip().replace("\\", "/").removeprefix("./")):
            raise InputError(
                f"{path}, {place} names no audio file in '{columns.audio}'. Fill it in, or remove the row."
            )
        try:
            yield columns.entry(row, name if name[0] == "/" else prefix + name, home.listed(name))
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from error


def _rows(path: Path, choice: ColumnChoice) -> Rows:
    if is_workbook(path):
        return _table(path, read_workbook(path, choice.is_audio), str(path), choice, "row", ".")
    is_json = "json" in path.suffix.lower()
    lines = without_fences(read_lines(path, choice.encoding, WHOLE_FILE_BYTES if is_json else LINE_CHARACTERS))
    first = next(((number, line) for number, line in lines if line.strip() and not _is_comment(line)), None)
    if first is None:
        return iter(())
    if is_json and first[1].lstrip().startswith("["):
        return _objects(path, _json_list(path, chain([first], lines)), choice)
    if is_json or first[1].lstrip().startswith("{"):
        return _objects(path, _json_lines(path, chain([first], lines)), choice)
    opening = [first, *islice(lines, TITLE_LINES)]
    again = chain(opening, lines)
    if is_ljspeech([line for _, line in opening], choice.is_audio):
        columns, rows = Columns("id", "text"), read_ljspeech(path, again)
        return ((f"line {number}", columns, {"id": name, "text": text}) for number, name, text in rows)
    table, separator = read_table(path, again, choice.is_audio)
    if not any(map(choice.is_audio, table[0])) and is_clip_row(path, table[0]):
        table = ["path", *[""] * (len(table[0]) - 2), "text"], chain([(first[0], table[0])], table[1])
    return _table(path, table, f"{path}, line {first[0]}", choice, "line", "," if separator == ";" else None)


def _table(path: Path, table: Table, where: str, choice: ColumnChoice, noun: str, decimal: str | None) -> Rows:
    header, rows = without_margins(table, choice.is_audio)
    if not header:
        return
    if is_sheet_header(header):
        raise InputError(f"{path} is a sheet of clips to transcribe. Give that file itself, and not its folder.")
    columns = Columns.find(header, where, choice, decimal)
    for number, cells in rows:
        yield f"{noun} {number}", columns, dict(zip(header, cells, strict=False))


def _objects(path: Path, objects: Iterator[tuple[str, Any]], choice: ColumnChoice) -> Rows:
    keys, columns = None, None
    for place, row in objects:
        if not isinstance(row, dict):
            raise InputError(f"{path}, {place} is not a JSON object. A manifest holds one object a line.")
        if columns is None or row.keys() != keys:
            keys, columns = row.keys(), Columns.find(row, f"{path}, {place}", choice)
        yield place, columns, row


def _json_lines(path: Path, lines: Lines) -> Iterator[tuple[str, Any]]:
    for number, line in lines:
        if len(line) > LINE_CHARACTERS:
            raise InputError(f"{path}, line {number} is over the limit of {LINE_CHARACTERS:,} characters. Split it.")
        if line.strip() and not _is_comment(line):
            yield f"line {number}", _parsed(line, path, number)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("// ")


def _json_list(path: Path, lines: Lines) -> Iterator[tuple[str, Any]]:
    check_size(path, WHOLE_FILE_BYTES, "Save it as JSON Lines, with one object a line.")
    numbered = list(lines)
    rows = _parsed("\n".join("" if _is_comment(line) else line for _, line in numbered), path, numbered[0][0])
    return ((f"item {number}", row) for number, row in enumerate(rows, 1))


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is nested too deep, or a number is too long")
        raise InputError(f"{path}, line {line} is not JSON ({cause}). A manifest holds one object a line.") from error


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


def without_margins(table: Table, is_audio_column: Callable[[str], bool]) -> Table:
    """A unit moves into its column's name."""
    header, rows = table
    first = list(islice(rows, 1))
    units = [cell.strip(" ()[]").casefold() for _, cells in first for cell in cells]
    named = any(unit for name, unit in zip(header, units, strict=False) if is_audio_column(name))
    if units and not named and all(unit in _UNITS or _NO_SCALE.fullmatch(unit) for unit in units):
        pairs = zip(header, chain(units, [""] * len(header)), strict=False)
        header, first = (
            [f"{name} ({unit})" if unit in _UNITS and lacks_unit(name) else name for name, unit in pairs],
            [],
        )
    return header, (row for row in chain(first, rows) if not _is_total(row[1]))


def _is_total(cells: list[str]) -> bool:
    """Its label comes first, and figures alone follow."""
    if cells[0] and not _TOTAL.match(cells[0]):
        return False
    label, *rest = [cell.strip() for cell in cells if cell.strip()]
    return bool(rest and _TOTAL.fullmatch(label) and all(map(_FIGURE.fullmatch, rest)))
