"""The recordings that a command names."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from whisperq.audio.source import Contents
from whisperq.data.readers.paths import is_audio, walk
from whisperq.errors import InputError

STANDARD_INPUT = "-"


@dataclass(frozen=True, slots=True)
class Input:
    audio: Path | Contents
    name: Path  # its output's, but for the ending
    source: str
    version: str  # as it was before it was read; empty where that cannot be known

    @classmethod
    def of(cls, path: Path, name: Path) -> "Input":
        version = ""
        with suppress(OSError):
            version = f"{(found := path.stat()).st_size} {found.st_mtime_ns}"
        return cls(path, name, os.path.realpath(path), version)


def find_inputs(given: Sequence[str]) -> list[Input]:
    """Folders are mirrored. Files are named alone, unless that would not tell them apart."""
    if STANDARD_INPUT in given:
        if given[1:] or sys.stdin.isatty():
            raise InputError("- reads one recording from a pipe or a redirection. Give it alone, as in: - < call.wav")
        return [Input(Contents(sys.stdin.buffer, "Standard input"), Path("stdin"), STANDARD_INPUT, "")]
    paths = list(map(Path, given))
    folders = [path for path in paths if os.path.isdir(path)]  # noqa: PTH112 (it cannot raise for an absurd name)
    if not folders and not any(map(os.path.isfile, paths)):
        raise InputError(f"{paths[0]} is not a file or a folder. Name a folder of audio, or files as in calls/*.wav.")
    files = [file for path in paths for file in (_audio_in(path) if path in folders else [path])]
    if not files:
        raise InputError(f"{folders[0]} holds no audio. Give a folder of audio or video files.")
    if not folders and max(Counter(path.stem.casefold() for path in files).values()) == 1:
        return [Input.of(path, Path(path.name)) for path in files]
    root = os.path.commonpath([os.path.abspath(path if path in folders else path.parent) for path in paths])  # noqa: PTH100
    return [Input.of(path, Path(os.path.relpath(path, root))) for path in files]


def _audio_in(folder: Path) -> list[Path]:
    return [parent / name for parent, names in walk(folder) for name in names if is_audio(name)]
