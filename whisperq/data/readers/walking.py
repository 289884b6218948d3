"""Finding the recordings in a folder and its subfolders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from whisperq.audio.containers import SUFFIXES
from whisperq.errors import InputError

SAVED_AUDIO = re.compile(r"clip-[0-9a-f]{16}(-\d+)?\.wav")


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
