"""Paragraphs and tables for a terminal."""

import io
import re
import shutil
import textwrap
from collections.abc import Iterator
from typing import Any

from rich import box, console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from whisperq.system.progress import harmless
from whisperq.system.tables import Table

WIDTH = 100
_RULED = "    \n    \n -  \n" + "    \n" * 5  # a box with no line but the one under the header
_LAYOUT = re.compile("[\t\n\u202a-\u202e\u2066-\u2069]")  # they would break or reorder a line


def printable(text: str) -> str:
    return _LAYOUT.sub(lambda found: ascii(found[0])[1:-1], harmless(text))


def plain_table(table: Table) -> str:
    """Never wrapped or cut: a figure without the end of its interval would mislead."""
    sides: Iterator[Any] = ("left" if at in table.text_columns else "right" for at in range(len(table.header)))
    columns = [Column(Text(printable(title)), justify=side) for title, side in zip(table.header, sides, strict=True)]
    grid = Grid(*columns, box=box.Box(_RULED, ascii=True), show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console.Console(file=(text := io.StringIO()), width=10**6, color_system=None).print(grid)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def paragraph(text: str, indent: str = "") -> str:
    width, text = min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns), printable(" ".join(text.split()))
    return textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
