"""Which column of a table holds what, under the names that people use."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whisperq.data.clip import Entry
from whisperq.data.languages import language_code
from whisperq.data.readers.parts import Unsettled
from whisperq.data.readers.timing import Timing, time_names
from whisperq.errors import InputError, did_you_mean
from whisperq.system.limits import SAMPLE_RATES
from whisperq.system.progress import log

# In order of preference, and as `plain_name` writes them
_USUAL = {
    "audio": (
        "audio filename audiofilepath audiopath audiofile audiofilename filepath path file wav wavpath wavfilename"
    ),
    "text": "transcription text sentence transcript normalizedtext rawtranscription rawtext",
    "language": "language lang locale sourcelang languagecode",
    "speaker": "speaker speakerid clientid spkid",
    "channel": "audiochannel channel channelid channelindex channelnumber chan",
    "rate": "samplerate samplingrate",
}
_OWN_FIELDS = ("speaker", "language")


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\-\"'#]", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass
class SliceColumns:
    """The columns of --by, and those that one source has shown so far."""

    asked: Sequence[str] = ()
    present: dict[str, str] = field(default_factory=dict)  # as written, by `plain_name`

    def note(self, names: Iterable[str]) -> None:
        for name in filter(str.strip, names if self.asked else ()):
            self.present.setdefault(plain_name(name), name.strip())

    def find(self, names: list[str], where: str) -> dict[str, str | None]:
        """Each name as typed, with this table's spelling of it."""
        self.note(names)
        found = {}
        for typed in self.asked:
            alike = [name for name in names if name.strip() and plain_name(name) == plain_name(typed)]
            if alike[1:] and alike.count(typed) != 1:
                raise InputError(f"{where} has two columns called '{alike[0]}'. Rename one.")
            found[typed] = typed if typed in alike else next(iter(alike), None)
        return found

    def complete(self, entries: Sequence[Entry]) -> None:
        """A speaker or a language need not come from a table, and `English` and `en` are one value."""
        if not self.asked:
            return
        self.note(kind for kind in _OWN_FIELDS if any(getattr(entry, kind) for entry in entries))
        own = {typed: plain_name(typed) for typed in self.asked if plain_name(typed) in _OWN_FIELDS}
        for entry in entries:
            known = {typed: getattr(entry, kind) or "" for typed, kind in own.items()}
            entry.columns = {**dict.fromkeys(self.asked, ""), **entry.columns, **known}

    def check(self, source: str, complete: bool = True) -> None:
        for typed in self.asked:
            if plain_name(typed) not in self.present and (complete or plain_name(typed) not in _OWN_FIELDS):
                names = [name[:40] for name in self.present.values()]
                near = did_you_mean(typed.lower(), names) or did_you_mean(typed, names)
                there = f"Its columns are {', '.join(names[:40])}." if names else "It has none: list it in a manifest."
                raise InputError(f"--by '{typed}' is not a column of {source}.{near} {there}")


@dataclass
class ColumnChoice:
    """The columns that a user named. A table that lacks one falls back on the usual names, since two may differ."""

    audio: str | None = None
    text: str | None = None
    met: set[str] = field(default_factory=set)
    headers: list[str] = field(default_factory=list)  # of the last table
    by: SliceColumns = field(default_factory=SliceColumns)
    encoding: str | None = None  # of every text file
    warned: set[str] = field(default_factory=set)
    quiet: bool = False  # for a look at a file that may be no manifest

    def warn(self, where: str, message: str) -> None:
        """Once, though many tables or rows may give cause."""
        if not self.quiet and message not in self.warned:
            self.warned.add(message)
            log.warning("%s: %s", where, message)

    def is_audio(self, name: str) -> bool:
        return plain_name(name) in _USUAL["audio"].split() or bool(
            self.audio and plain_name(name) == plain_name(self.audio)
        )

    def check_met(self) -> None:
        for kind, name in (("audio", self.audio), ("text", self.text)):
            if name is not None and kind not in self.met:
                among = f" The columns are {self.headers[:20]}." if self.headers else ""
                raise InputError(f"--{kind}-column '{name}' is in none of the data.{among} Correct it, or drop it.")


@dataclass(frozen=True)
class Columns:
    audio: str
    text: str | None
    language: str | None = None
    speaker: str | None = None
    channel: str | None = None
    rate: str | None = None
    timing: Timing | None = None
    by: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def find(
        cls, names: Iterable[str], where: str, choice: ColumnChoice, decimal: str | None = None, cut: bool = False
    ) -> "Columns":
        """`decimal` is the mark that the table's separator suggests. `cut`: its audio is inside it, a clip a row."""
        names = list(names)
        plain = list(map(plain_name, names))

        def pick(kind: str) -> str | None:
            own = getattr(choice, kind, None)
            if own is not None and plain_name(own) in plain:
                choice.met.add(kind)
                if names.count(own) == 1:
                    return str(own)
            wanted = (*[plain_name(own or "")] * bool(own), *_USUAL[kind].split())
            found = next((name for name in wanted if name in plain), None)
            if found and plain.count(found) > 1 and kind not in ("channel", "rate"):
                raise InputError(f"{where} has two columns called '{names[plain.index(found)]}'. Rename one.")
            return names[plain.index(found)] if found else None

        audio, *rest = map(pick, _USUAL)
        shown = [name[:40] for name in names[:12]]
        if audio is None:
            raise InputError(f"{where} has no audio column among {shown}. Name it with --audio-column.")
        text, language, speaker, channel, rate = rest
        others = [name for name in names if name.strip() and name not in (audio, *rest)]
        unknown = [name for name in others if name not in time_names(others) and plain_name(name) != "duration"]
        if text is None and unknown and choice.text is None and not choice.headers and not choice.quiet:
            log.warning("%s has no transcript column among %s. If one is, name it with --text-column.", where, shown)
        choice.headers = names
        by = choice.by.find(names, where)
        if cut:
            if unused := ", ".join(map(repr, time_names(others))):
                choice.warn(where, f"Audio inside a table is taken as already cut, so these are not used: {unused}.")
            return cls(audio, text, language, speaker, by=by)
        timing = Timing.find(
            others, where, decimal, () if choice.quiet else [name for name in others if name not in by.values()]
        )
        return cls(audio, text, language, speaker, channel, rate, timing, by)

    @property
    def names(self) -> list[str]:
        """Those that `entry` reads."""
        named = (self.text, self.language, self.speaker, self.channel, self.rate, *self.by.values())
        return list(
            dict.fromkeys(filter(None, (*named, *(self.timing.names + self.timing.others if self.timing else ()))))
        )

    def entry(self, row: Mapping[str | None, Any], name: str, audio: Path | Callable[[], Path]) -> Entry:
        """Its errors do not say where the row is."""
        language = _cell(row, self.language)
        # As a word processor or an East Asian keyboard leaves it
        code = language_code(unicodedata.normalize("NFKC", language).rstrip(".") or language) if language else None
        values = {typed: _slice_value(row, column) for typed, column in self.by.items() if column}
        facts = (name, audio, _cell(row, self.text), code, _cell(row, self.speaker) or None, None, values)
        part = None
        if self.timing and not self.timing.is_idle:
            part = self.timing.part([_cell(row, own) or "" for own in self.timing.names], row)
        side = _side(row.get(self.channel)) if self.channel else ""
        if not (part or side):
            return Entry(*facts)
        rate = str(row.get(self.rate) or "").strip().removesuffix(".0") if self.rate else ""
        known = rate.isdecimal() and len(rate) < 9 and int(rate) in SAMPLE_RATES
        return Unsettled(*facts, part=part, side=side, rate=int(rate) if known else 0)


def _side(value: Any) -> str:
    """Lhotse writes a list of channels."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return "" if value is None or value != value or isinstance(value, list) else sys.intern(str(value).strip().lower())


def _slice_value(row: Mapping[str | None, Any], column: str) -> str:
    value = row.get(column)
    if isinstance(value, list | dict | bytes):
        raise InputError(f"'{column}' holds no single text or number, which --by needs. Name another column.")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of integers with a gap among them
        return str(int(value))
    return sys.intern(unicodedata.normalize("NFC", _cell(row, column) or ""))


def _cell(row: Mapping[str | None, Any], column: str | None) -> str | None:
    value = row.get(column)
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | dict | bool):
        raise InputError(f"'{column}' holds a {type(value).__name__}. Write one text or number there.")
    return None if value is None or value != value else str(value)  # pandas writes NaN for a missing cell
