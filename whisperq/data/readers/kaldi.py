"""A Kaldi data folder: `wav.scp`, and perhaps `text`, `segments`, `utt2spk` and `utt2lang`."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from whisperq.audio.decode import Span
from whisperq.data.clip import Entry
from whisperq.data.languages import language_code
from whisperq.data.readers.columns import seconds
from whisperq.data.readers.paths import PathBase
from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError

KALDI_FILES = ("wav.scp", "text", "segments")


def read_kaldi(folder: Path, thin: Callable[[Iterable[Entry]], list[Entry]]) -> list[Entry]:
    """`thin` picks from the utterances first, so that the other tables are kept only for those."""
    home = PathBase(folder)
    if not (folder / "segments").is_file():
        entries = thin(Entry(name, home.listed(path)) for name, path in _recordings(folder))
    else:
        entries = thin(_segments(folder))
        wanted = {entry.speaker for entry in entries}
        paths = {name: path for name, path in _recordings(folder) if name in wanted}
        if lost := next((entry for entry in entries if entry.speaker not in paths), None):
            raise InputError(
                f"{folder / 'segments'} puts {lost.name} in {lost.speaker}, which wav.scp lacks. Add it there."
            )
        entries = [replace(entry, audio=home.listed(paths[str(entry.speaker)])) for entry in entries]
    names = {entry.name for entry in entries}
    texts, speakers = (_table(folder / name, names, str) for name in ("text", "utt2spk"))
    languages = _table(folder / "utt2lang", names, language_code)
    for entry in entries:
        entry.text, entry.language = texts.get(entry.name), languages.get(entry.name)
        entry.speaker = speakers.get(entry.name, entry.speaker)
    return entries


def _pairs(path: Path) -> Iterator[tuple[int, str, str]]:
    for number, line in read_lines(path):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], "".join(parts[1:]).strip()


def _recordings(folder: Path) -> Iterator[tuple[str, str]]:
    path = folder / "wav.scp"
    for number, name, location in _pairs(path):
        if location.endswith("|") or location.startswith("|"):
            raise InputError(
                f"{path}, line {number} is a piped command, and whisperq never runs a manifest's commands. "
                "Put the audio file's own path there: most formats and rates need no conversion."
            )
        if not location or (location[-1].isdigit() and re.search(r"\.ark:\d+$", location)):
            raise InputError(f"{path}, line {number} names no audio file. Write an id, and then the file's path.")
        yield name, location.strip('"').replace("\\", "/")


def _segments(folder: Path) -> Iterator[Entry]:
    """An entry's speaker is its recording's id, until utt2spk says better."""
    path = folder / "segments"
    for number, name, rest in _pairs(path):
        try:
            if len(parts := rest.split()) not in (3, 4):
                raise InputError("It needs an id, a recording, a start and an end.")
            start = seconds(parts[1])
            length = None if parts[2] in ("-1", "-1.0") else seconds(parts[2]) - start
            if length is not None and length <= 0:
                raise InputError("It does not end after it starts. Correct the times, or remove the line.")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        yield Entry(name, folder, speaker=parts[0], span=Span(start, length))


def _table(path: Path, names: Container[str], read: Callable[[str], str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for number, name, value in _pairs(path) if path.is_file() else ():
        try:
            if name in names and found.setdefault(name, read(value)) != read(value):
                raise InputError(f"{name} is there twice. Keep one.")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    return found
