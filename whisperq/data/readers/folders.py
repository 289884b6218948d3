"""Working out how a folder keeps its audio and transcripts."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from whisperq.audio.decode import SUFFIXES
from whisperq.data.clip import Entry
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.readers.kaldi import read_kaldi
from whisperq.data.readers.manifests import MANIFEST_SUFFIXES, read_manifest
from whisperq.data.readers.sheets import SAVED_AUDIO
from whisperq.data.readers.tables import read_parquet
from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError
from whisperq.system.limits import WHOLE_FILE_BYTES, check_size
from whisperq.system.progress import log

Thin = Callable[[Iterable[Entry]], list[Entry]]

_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
_BESIDE = (".txt", ".normalized.txt", ".lab")


def read_folder(folder: Path, choice: ColumnChoice, thin: Thin, scratch: Path) -> tuple[str, list[Entry]]:
    """(what was understood, the entries)"""
    if (folder / "wav.scp").is_file():
        return "Kaldi", read_kaldi(folder, thin)
    _, top = next(_walk(folder))
    if not _metadata(folder, top) and (manifest := _only_manifest(folder, top, choice)):
        return manifest.name, thin(read_manifest(manifest, choice))
    if manifests := [path for parent, names in _walk(folder) for path in _metadata(parent, names)]:
        return manifests[0].name, thin(chain.from_iterable(read_manifest(path, choice, folder) for path in manifests))
    entries = thin(entry for parent, names in _walk(folder) for entry in _audio_in(parent, names, folder))
    if not entries:
        paths = (parent / name for parent, names in _walk(folder) for name in names)
        files = [path for path in paths if path.suffix.lower() == ".parquet"]
        return "Parquet", thin(read_parquet(files, choice, scratch))
    if any(entry.text is not None for entry in entries):
        return "audio with text files", entries
    if unread := [name for name in top if name.lower().endswith((*MANIFEST_SUFFIXES, ".txt"))]:
        log.warning(
            "Found no transcripts in %s. If %s lists them, give that file, or see docs/data.md.", folder, unread[0]
        )
    return "audio alone", entries


def with_text_beside(path: Path) -> Entry:
    return next(_audio_in(path.parent, sorted(os.listdir(path.parent)), path.parent, only=path.name))  # noqa: PTH208


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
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


def _metadata(folder: Path, names: list[str]) -> list[Path]:
    found = [folder / name for name in names if name.lower() in _METADATA]
    if found[1:]:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Give the one to read.")
    return found


def _only_manifest(folder: Path, names: list[str], choice: ColumnChoice) -> Path | None:
    if "validated.tsv" in names:  # Common Voice: its other lists are parts of this one, or unchecked
        return folder / "validated.tsv"
    stems = {name.rpartition(".")[0] for name in names if _is_audio(name)}  # a file beside one is about it alone
    tables = [name for name in names if name.lower().endswith(MANIFEST_SUFFIXES)]
    found = [folder / name for name in tables if name.rpartition(".")[0] not in stems]
    found = [path for path in found if _lists_audio(path, choice)]
    if found[1:]:
        raise InputError(
            f"{folder} has several manifests ({', '.join(path.name for path in found[:8])}). Give one of them."
        )
    return found[0] if found else None


def _lists_audio(path: Path, choice: ColumnChoice) -> bool:
    with suppress(InputError):
        # The headers stand for an earlier table, so that a look gives no warning.
        first = next(read_manifest(path, ColumnChoice(choice.audio, choice.text, headers=[""])), None)
        return bool(first and (first.text is not None or _is_audio(first.name)))
    return False


def _is_audio(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in SUFFIXES


def _audio_in(folder: Path, names: list[str], root: Path, only: str | None = None) -> Iterator[Entry]:
    """With a transcript from a text file of the same name, or from a LibriSpeech chapter's list."""
    spelled = {name.lower(): name for name in names if not _is_audio(name)}
    lines = (line for name in spelled.values() if name.endswith(".trans.txt") for _, line in read_lines(folder / name))
    listed = {parts[0]: "".join(parts[1:]).strip() for line in lines if (parts := line.split(maxsplit=1))}
    for name in [only] if only else filter(_is_audio, names):
        stem, path = name.rpartition(".")[0], folder / name
        text, speaker = listed.get(stem), stem.partition("-")[0] if stem in listed else None
        options = (*(f"{stem}{end}".lower() for end in _BESIDE), f"{name}.txt".lower())
        if text is None and (beside := next((folder / spelled[own] for own in options if own in spelled), None)):
            check_size(beside, WHOLE_FILE_BYTES, "A transcript is plain text: check that it is the right file.")
            text = " ".join(word for _, line in read_lines(beside) for word in line.split())
        yield Entry(path.relative_to(root).as_posix(), path, text, speaker=speaker)
