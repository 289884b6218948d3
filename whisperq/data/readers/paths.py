"""Finding audio: in a folder and its subfolders, or where a manifest names it."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from whisperq.audio.containers import SUFFIXES
from whisperq.errors import InputError

_WITNESSES = 20  # names that decide where a manifest's paths start
SAVED_AUDIO = re.compile(r"clip-[0-9a-f]{16}(-\d+)?\.wav")


class PathBase:
    """Where one manifest's relative paths start. It is one place for all, so a missing file has no stand-in."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._first: list[str] = []

    def listed(self, name: str) -> "Listed":
        if len(self._first) < _WITNESSES and not name.startswith(("/", "~/")):
            self._first.append(name)
        return Listed(self, name)

    def has(self, name: str) -> bool:
        return os.path.isfile(self.listed(name)())  # noqa: PTH113 (it cannot raise for an absurd name)

    @cached_property
    def start(self) -> Path:
        # NeMo's and Kaldi's paths start where their scripts ran.
        places = (self._folder, Path(), *self._folder.absolute().parents[:2])
        return next((place for place in places if any(_find(place, name) for name in self._first)), self._folder)


@dataclass(slots=True)
class Listed:
    """A file is looked for only when it is needed, since a sample needs few of them."""

    home: PathBase
    name: str

    def __call__(self) -> Path:
        return _find(self.home.start, self.name) or self.home.start / self.name


def _find(start: Path, name: str) -> Path | None:
    name = f"{Path.home()}{name[1:]}" if name.startswith("~/") else name
    # macOS and Linux spell accents differently. Common Voice leaves out the folder, and LJSpeech the ending too.
    spellings = dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))])
    paths = (
        start / inner / f"{own}{end}" for end in ("", ".wav") for inner in ("", "clips", "wavs") for own in spellings
    )
    return next(filter(os.path.isfile, paths), None)


def is_audio(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in SUFFIXES


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """In a fixed order, through links but never round in a circle, and less hidden files such as `._a.wav`."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check its permissions.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        shown = (name for name in names if not name.startswith((".", "~$")))
        # A run's folder may lie inside its data, with a sheet's audio in it.
        yield Path(parent), sorted(name for name in shown if not SAVED_AUDIO.fullmatch(name))
