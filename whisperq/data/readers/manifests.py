"""Manifests with one row a clip: CSV, TSV, JSON Lines, a JSON list, and LJSpeech's."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from whisperq.data.clip import Entry
from whisperq.data.readers.columns import ColumnChoice, Columns
from whisperq.data.readers.delimited import read_table
from whisperq.data.readers.paths import PathBase
from whisperq.data.readers.sheets import is_sheet_header
from whisperq.data.readers.text import Lines, read_lines
from whisperq.errors import InputError
from whisperq.system.limits import WHOLE_FILE_BYTES, check_size

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".ndjson")

Rows = Iterator[tuple[str, Columns, dict[Any, Any]]]  # (its place in the file, the columns, the cells)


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
    if _is_json_list(path):
        return _objects(path, _json_list(path), choice)
    lines = read_lines(path)
    first = next(((number, line) for number, line in lines if line.strip()), None)
    if first is None:
        return iter(())
    lines = chain([first], lines)
    if first[1].lstrip().startswith("{") or "json" in path.suffix.lower():
        return _objects(path, _json_lines(path, lines), choice)
    if re.match(r"[^,;\t|]+\|", first[1]) and not any(map(choice.is_audio, first[1].split("|"))):
        return _ljspeech(path, lines)
    header, rows = read_table(path, lines, choice.is_audio)
    if is_sheet_header(header):
        raise InputError(f"{path} is a sheet of clips to transcribe. Give that file itself, and not its folder.")
    columns = Columns.find(header, f"{path}, line {first[0]}", choice)
    return ((f"line {number}", columns, dict(zip(header, cells, strict=False))) for number, cells in rows)


def _ljspeech(path: Path, lines: Lines) -> Rows:
    """`id|text|normalized text`, with no header and no quoting. The last has numbers as they were spoken."""
    columns = Columns("id", "text", None, None, None, None)
    for number, line in lines:
        name, *texts = line.split("|")
        if line.strip("| \t"):
            if not 1 <= len(texts) <= 2:
                raise InputError(
                    f"{path}, line {number} has {1 + len(texts)} cells. Write id|text or id|text|normalized."
                )
            yield f"line {number}", columns, {"id": name, "text": texts[-1].strip() or texts[0]}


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
        if line.strip():
            yield f"line {number}", _parsed(line, path, number)


def _is_json_list(path: Path) -> bool:
    with path.open("rb") as file:
        return "json" in path.suffix.lower() and file.read(4096).lstrip(b"\0\xff\xfe\xef\xbb\xbf \t\r\n")[:1] == b"["


def _json_list(path: Path) -> Iterator[tuple[str, Any]]:
    check_size(path, WHOLE_FILE_BYTES, "Save it as JSON Lines, with one object a line.")
    rows = _parsed("\n".join(line for _, line in read_lines(path, WHOLE_FILE_BYTES)), path, 1)
    return ((f"item {number}", row) for number, row in enumerate(rows, 1))


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is nested too deep, or a number is too long")
        raise InputError(f"{path}, line {line} is not JSON ({cause}). A manifest holds one object a line.") from error
