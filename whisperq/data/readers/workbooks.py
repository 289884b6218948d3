"""Rows of a spreadsheet, as text."""

import datetime
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from whisperq.data.readers.delimited import TITLE_LINES, Table
from whisperq.errors import InputError, first_line
from whisperq.system.limits import WHOLE_FILE_BYTES, check_size

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def read_workbook(path: Path, is_audio_column: Callable[[str], bool]) -> Table:
    """The one visible tab with an audio column. With none in sight, the first row that holds anything is the header."""
    tabs = {name: rows for name, rows in _tabs(path) if rows}
    places = {name: _header_place(rows, is_audio_column) for name, rows in tabs.items()}
    listing = [name for name, place in places.items() if place is not None]
    if listing[1:]:
        raise InputError(f"{path} lists audio on several tabs ({', '.join(listing[:8])}). Hide all but one.")
    if not tabs:
        return [], iter(())
    name = (listing or list(tabs))[0]
    (_, header), *rows = tabs[name][places[name] or 0 :]
    return header, (row for row in rows if row[1] != header)


def _header_place(rows: list[tuple[int, list[str]]], is_audio_column: Callable[[str], bool]) -> int | None:
    named = [place for place, (_, cells) in enumerate(rows[:TITLE_LINES]) if any(map(is_audio_column, cells))]
    # A title may be the one word "Audio".
    return min(named, key=lambda place: sum(map(bool, rows[place][1])) < 2, default=None)


def _tabs(path: Path) -> Iterator[tuple[str, list[tuple[int, list[str]]]]]:
    """(name, the rows that hold anything, with their numbers)"""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    check_size(path, WHOLE_FILE_BYTES, "Save it as CSV.")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for about in book.sheets_metadata:
                if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                    tab = book.get_sheet_by_name(about.name)
                    rows = [list(map(_text, row)) for row in tab.to_python(skip_empty_area=False)]
                    for (top, left), (bottom, _) in tab.merged_cell_ranges or ():  # as a file's name, over its rows
                        for row in rows[top + 1 : bottom + 1]:
                            row[left : left + 1] = rows[top][left : left + 1]
                    yield about.name, [(number, row) for number, row in enumerate(rows, 1) if "".join(row).strip()]
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet ({first_line(error)}). Save it again with no password, or as CSV."
        ) from error


def _text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds():f} s"
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():  # a spreadsheet has no integers
        return str(int(cell))
    return str(cell)
