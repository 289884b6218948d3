"""The rows that people put around a table's data: units below its header, and totals at its foot."""

import re
from collections.abc import Callable
from itertools import chain, islice

from whisperq.data.readers.delimited import Table
from whisperq.data.readers.times import SCALES
from whisperq.data.readers.timing import lacks_unit

_UNITS = (*SCALES, "samples", "frames")
_NO_SCALE = re.compile(r"|[-–%#]|k?hz|db|[hms]+(?::[hms]+)+(?:[.,]\w+)?")
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|totale|average|mean|合计|合計):?", re.IGNORECASE)
_FIGURE = re.compile(r"[\d\s.,:]*s?")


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
