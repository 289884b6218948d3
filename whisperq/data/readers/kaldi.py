"""A Kaldi data folder: `wav.scp`, and perhaps `text`, `segments`, `utt2spk` and `utt2lang`."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from whisperq.audio.decode import Span
from whisperq.data.clip import Entry
from whisperq.data.languages import language_code
from whisperq.data.readers.paths import PathBase
from whisperq.data.readers.text import read_lines, without_fences
from whisperq.data.readers.timing import TimeReader
from whisperq.errors import InputError

KALDI_FILES = ("wav.scp", "text", "segments")


def read_kaldi(
    folder: Path, thin: Callable[[Iterable[Entry]], list[Entry]], encoding: str | None = None
) -> list[Entry]:
    """`thin` picks from the utterances first, so that the other tables are kept only for those."""
    home = PathBase(folder)
    if not (folder / "segments").is_file():
        entries = thin(Entry(name, home.listed(path)) for name, path in _recordings(folder, encoding))
    else:
        entries = thin(_segments(folder, encoding))
        wanted = {entry.speaker for entry in entries}
        paths = {name: path for name, path in _recordings(folder, encoding) if name in wanted}
        if lost := next((entry for entry in entries if entry.speaker not in paths), None):
            raise InputError(
                f"{folder / 'segments'} puts {lost.name} in {lost.speaker}, which wav.scp lacks. Add it there."
            )
        entries = [replace(entry, audio=home.listed(paths[str(entry.speaker)])) for entry in entries]
    names = {entry.name for entry in entries}
    said, speakers = (_table(folder / name, encoding, names, str) for name in ("text", "utt2spk"))
    languages = _table(folder / "utt2lang", encoding, names, language_code)
    for entry in entries:
        entry.text, entry.language = said.get(entry.name), languages.get(entry.name)
        entry.speaker = speakers.get(entry.name, entry.speaker)
    return entries


def _pairs(path: Path, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    for number, line in without_fences(read_lines(path, encoding)):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], "".join(parts[1:]).strip()


def _recordings(folder: Path, encoding: str | None) -> Iterator[tuple[str, str]]:
    path = folder / "wav.scp"
    for number, name, location in _pairs(path, encoding):
        if location.endswith("|") or location.startswith("|"):
            raise InputError(
                f"{path}, line {number} is a piped command, and whisperq never runs a manifest's commands. "
                "Put the audio file's own path there: most formats and rates need no conversion."
            )
        if not location or (location[-1].isdigit() and re.search(r"\.ark:\d+$", location)):
            raise InputError(f"{path}, line {number} names no audio file. Write an id, and then the file's path.")
        yield name, location.strip('"').replace("\\", "/")


def _segments(folder: Path, encoding: str | None) -> Iterator[Entry]:
    """An entry's speaker is its recording's id, until utt2spk says better."""
    path, times = folder / "segments", TimeReader()
    for number, name, rest in _pairs(path, encoding):
        try:
            if len(parts := rest.split()) not in (3, 4):
                raise InputError("It needs an id, a recording, a start and an end.")
            times.note(*parts[1:3])
            start, channel = times.read(parts[1]).value, _channel(parts[3]) if parts[3:] else None
            length = None if re.fullmatch(r"-1(\.0*)?", parts[2]) else times.read(parts[2]).value - start
            if length is not None and length <= 0:
                raise InputError("It does not end after it starts. Correct the times, or remove the line.")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        yield Entry(name, folder, speaker=parts[0], span=Span(start, length), channel=channel)


def _channel(field: str) -> int:
    """Kaldi's extract-segments counts from 0. The letters are NIST's."""
    if not re.fullmatch(r"[0-9]{1,2}|[A-Ha-h]", field):
        raise InputError(f"'{field[:40]}' is not a channel. Write 0 or A for the first, and 1 or B for the second.")
    return int(field) if field.isdigit() else ord(field.upper()) - ord("A")


def _table(path: Path, encoding: str | None, names: Container[str], read: Callable[[str], str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for number, name, value in _pairs(path, encoding) if path.is_file() else ():
        try:
            if name in names and found.setdefault(name, read(value)) != read(value):
                raise InputError(f"{name} is there twice. Keep one.")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    return found
