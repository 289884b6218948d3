"""Manifests in CSV, TSV or JSON Lines, and the folders that hold them."""

import csv
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whisperq.data.clip import Entry
from whisperq.data.columns import Columns
from whisperq.data.files import SUFFIXES
from whisperq.errors import InputError

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_METADATA = ("metadata.csv", "metadata.jsonl")

Rows = Iterator[tuple[int, dict[str, Any]]]  # (line number, cells)


def visible_files(folder: Path) -> list[Path]:
    """Every file under a folder, in a fixed order, less hidden ones such as `._a.wav`."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


def read_folder(folder: Path, files: list[Path]) -> list[Entry]:
    """What the folder's metadata files list or, with none, all of its audio, untranscribed."""
    if manifests := [path for path in files if path.name.lower() in _METADATA]:
        return [entry for path in manifests for entry in read_manifest(path, folder)]
    return [Entry(path.relative_to(folder).as_posix(), path) for path in files if path.suffix.lower() in SUFFIXES]


def read_manifest(path: Path, root: Path | None = None) -> list[Entry]:
    """Entries are named from `root`, so that two subfolders may each hold an `a.wav`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    rows = _json_rows(path, text) if path.suffix.lower().startswith(".json") else _table_rows(path, text)
    prefix = path.parent.relative_to(root or path.parent)
    entries = []
    for line, row in rows:
        where = f"{path}, line {line}"
        columns = Columns.find(row, where)
        if row.get("offset"):
            raise InputError(f"{where} has an offset, and parts of files are not read. Cut the clips into files.")
        name = row[columns.audio]
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{where} names no audio file in '{columns.audio}'. Fill it in, or remove the row.")
        relative = Path(name.strip().replace("\\", "/"))
        entries.append(columns.entry(row, (prefix / relative).as_posix(), path.parent / relative, where))
    return entries


def _json_rows(path: Path, text: str) -> Rows:
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            row = json.loads(content)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {line} is not a JSON object. A manifest holds one object a line.")
        yield line, row


def _table_rows(path: Path, text: str) -> Rows:
    delimiter = max(",\t;", key=text.lstrip().partition("\n")[0].count)
    # Tab-separated transcripts hold bare quotation marks (Common Voice).
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, strict=True, quotechar=None if delimiter == "\t" else '"'
    )
    header: list[str] = []
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = cells
            elif any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {reader.line_num} has {len(cells)} cells and the header has {len(header)}. "
                    f"Put text that holds {delimiter!r} in double quotes."
                )
            else:
                yield reader.line_num, dict.fromkeys(header) | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num} cannot be read ({error}). Check its quotes.") from error
