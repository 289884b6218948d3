"""Finding the audio that a manifest names."""

import os
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_WITNESSES = 20  # names that decide where a manifest's paths start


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
