"""Which column of a table holds what, under the names that people use."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whisperq.audio.decode import Span
from whisperq.data.clip import Entry
from whisperq.data.languages import language_code
from whisperq.errors import InputError
from whisperq.system.progress import log

# In order of preference, and as `_plain` writes them
_USUAL = {
    "audio": (
        "audio filename audiofilepath audiopath audiofile audiofilename filepath path file wav wavpath wavfilename"
    ),
    "text": "transcription text sentence transcript normalizedtext rawtranscription rawtext",
    "language": "language lang locale sourcelang languagecode",
    "speaker": "speaker speakerid clientid spkid",
    "offset": "offset",
    "duration": "duration",
}


def _plain(name: str) -> str:
    return re.sub(r"[\s_\-\"'#]", "", name).casefold()


@dataclass
class ColumnChoice:
    """The columns that a user named. A table that lacks one falls back on the usual names, since two may differ."""

    audio: str | None = None
    text: str | None = None
    met: set[str] = field(default_factory=set)
    headers: list[str] = field(default_factory=list)  # of the last table

    def is_audio(self, name: str) -> bool:
        return _plain(name) in _USUAL["audio"].split() or bool(self.audio and _plain(name) == _plain(self.audio))

    def check_met(self) -> None:
        for kind, name in (("audio", self.audio), ("text", self.text)):
            if name is not None and kind not in self.met:
                among = f" The columns are {self.headers[:20]}." if self.headers else ""
                raise InputError(f"--{kind}-column '{name}' is in none of the data.{among} Correct it, or drop it.")


@dataclass(frozen=True)
class Columns:
    audio: str
    text: str | None
    language: str | None
    speaker: str | None
    offset: str | None
    duration: str | None

    @classmethod
    def find(cls, names: Iterable[str], where: str, choice: ColumnChoice) -> "Columns":
        names = list(names)
        plain = list(map(_plain, names))

        def pick(kind: str) -> str | None:
            own = getattr(choice, kind, None)
            if own is not None and _plain(own) in plain:
                choice.met.add(kind)
                if names.count(own) == 1:
                    return str(own)
            wanted = (*[_plain(own or "")] * bool(own), *_USUAL[kind].split())
            found = next((name for name in wanted if name in plain), None)
            if found and plain.count(found) > 1:
                raise InputError(f"{where} has two columns called '{names[plain.index(found)]}'. Rename one.")
            return names[plain.index(found)] if found else None

        audio, *rest = map(pick, _USUAL)
        shown = [name[:40] for name in names[:12]]
        if audio is None:
            raise InputError(f"{where} has no audio column among {shown}. Name it with --audio-column.")
        unknown = set(filter(str.strip, names)) - {audio, *rest}
        if rest[0] is None and unknown and choice.text is None and not choice.headers:
            log.warning("%s has no transcript column among %s. If one is, name it with --text-column.", where, shown)
        choice.headers = names
        return cls(audio, *rest)

    def entry(self, row: Mapping[str | None, Any], name: str, audio: Path | Callable[[], Path]) -> Entry:
        """Its errors do not say where the row is."""
        language = _cell(row, self.language)
        speaker, span = _cell(row, self.speaker) or None, self._span(row) if self.offset else None
        return Entry(name, audio, _cell(row, self.text), language_code(language) if language else None, speaker, span)

    def _span(self, row: Mapping[str | None, Any]) -> Span | None:
        """Only an offset makes a part of a file. A duration alone describes the whole, often rounded."""
        offset, duration = (_cell(row, column) for column in (self.offset, self.duration))
        return Span(seconds(offset), seconds(duration) if duration else None) if offset else None


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e9:
        raise InputError(f"'{text[:40]}' is not a time. Write it in seconds, as 12.5.")
    return value


def _cell(row: Mapping[str | None, Any], column: str | None) -> str | None:
    value = row.get(column)
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | dict | bool):
        raise InputError(f"'{column}' holds a {type(value).__name__}. Write one text or number there.")
    return None if value is None or value != value else str(value)  # pandas writes NaN for a missing cell
