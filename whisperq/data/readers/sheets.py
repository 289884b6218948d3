"""Reading back a sheet of clips to transcribe, after a person and a spreadsheet have had it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from whisperq.data.readers.columns import plain_name
from whisperq.data.readers.delimited import read_table
from whisperq.data.readers.text import read_lines, transcript
from whisperq.data.readers.workbooks import is_workbook, read_workbook
from whisperq.errors import InputError

TEXT, CLIP, KEY, SOURCE = "transcription", "whisperq_clip", "whisperq_key", "whisperq_source"
NO_SPEECH = "[no speech]"

_OWN = {plain_name(title): title for title in (TEXT, CLIP, KEY, SOURCE)}
_OPENING_BYTES = 1 << 16
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
# What a spreadsheet takes for a formula, a truth value, a number, a date or a time
_NOT_TEXT = re.compile(rf"[=+\-@＝＋－＠]|(?:true|false)$|(?=.*\d)(?:[\W\det]|[ap]m|{_MONTH})++$", re.IGNORECASE)

Row = dict[str, str]


@dataclass(frozen=True)
class Sheet:
    source: str  # empty where no row is left to say
    rows: list[Row]

    @property
    def filled(self) -> list[Row]:
        return [row for row in self.rows if row[TEXT]]

    @property
    def transcripts(self) -> dict[str, str | None]:
        """By key. None: not transcribed. Empty: nothing is said."""
        typed = {key_of(row): "" if row[TEXT].lower() == NO_SPEECH else transcript(row[TEXT]) for row in self.filled}
        return {**dict.fromkeys(map(key_of, self.rows)), **typed}


def key_of(row: Row) -> str:
    """A row that somebody added has no key, and is told apart by what it holds."""
    return row[KEY] or f"{row.get('file_name', '')} {row[TEXT]}"


def as_text(cell: str) -> str:
    """An apostrophe makes a spreadsheet keep the cell as it is. `read_sheet` takes it off again."""
    return f"'{cell}" if _NOT_TEXT.match(cell.lstrip("'")) else cell


def is_sheet_header(titles: Iterable[str]) -> bool:
    return any(map(_is_marker, titles))


def read_sheet(path: Path, encoding: str | None = None) -> Sheet | None:
    """None for anything that is not a sheet."""
    if is_workbook(path) and path.is_file():
        header, lines = read_workbook(path, _is_marker)
    elif _may_be_sheet(path):
        (header, lines), _ = read_table(path, read_lines(path, encoding), _is_marker, quoting=True)
    else:
        return None
    if not is_sheet_header(header):
        return None
    titles = [_OWN.get(plain_name(title), title.strip("\ufeff ")) for title in map(_unescaped, header)]
    for title in (TEXT, KEY, SOURCE):
        if titles.count(title) != 1:
            raise InputError(f"{path} needs one column called '{title}', and has {titles.count(title)}. Restore it.")
    rows, typed = [], dict[str, tuple[int, str]]()
    for number, cells in lines:
        row = dict.fromkeys([*titles, CLIP], "") | dict(zip(titles, map(_unescaped, cells), strict=False))
        if row[TEXT] and (first := typed.setdefault(key_of(row), (number, row[TEXT])))[1] != row[TEXT]:
            raise InputError(f"{path}, lines {first[0]} and {number} give one clip two transcripts. Keep one.")
        rows.append(row)
    sources = sorted({row[SOURCE] for row in rows} - {""})
    if sources[1:]:
        raise InputError(f"{path} has rows from both {sources[0]} and {sources[1]}. Keep those of one source.")
    return Sheet("".join(sources), rows)


def _is_marker(title: str) -> bool:
    return _OWN.get(plain_name(title)) in (KEY, SOURCE)


def _may_be_sheet(path: Path) -> bool:
    """A glance, since finding a large manifest's encoding can take a reading of all of it."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or not path.is_file():
        return False
    with path.open("rb") as file:
        return b"whisperq" in file.read(_OPENING_BYTES).replace(b"\0", b"").lower()


def _unescaped(cell: str) -> str:
    cell = cell.strip()
    return cell.removeprefix("'") if as_text(cell) != cell else cell
