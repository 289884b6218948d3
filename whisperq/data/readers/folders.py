"""Working out how a folder keeps its audio and transcripts."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from whisperq.data.clip import Entry
from whisperq.data.readers.beside import Recordings
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.readers.kaldi import read_kaldi
from whisperq.data.readers.manifests import MANIFEST_SUFFIXES, read_manifest
from whisperq.data.readers.parquet import read_parquet
from whisperq.data.readers.paths import is_audio, walk
from whisperq.data.readers.workbooks import WORKBOOK_SUFFIXES, is_workbook
from whisperq.errors import InputError
from whisperq.system.progress import log

Thin = Callable[[Iterable[Entry]], list[Entry]]

_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
_WORKBOOKS = tuple(f"metadata{suffix}" for suffix in WORKBOOK_SUFFIXES)


def read_folder(
    folder: Path, choice: ColumnChoice, thin: Thin, scratch: Path, language: str | None = None
) -> tuple[str, list[Entry]]:
    """(what was understood, the entries)"""
    if (folder / "wav.scp").is_file():
        return "Kaldi", read_kaldi(folder, thin, choice.encoding)
    _, top = next(walk(folder))
    if not _metadata(folder, top) and (manifest := _only_manifest(folder, top, MANIFEST_SUFFIXES, choice)):
        return manifest.name, thin(read_manifest(manifest, choice))
    manifests = [
        path
        for parent, names in walk(folder)
        for path in _metadata(parent, names) or _metadata(parent, names, _WORKBOOKS)
    ]
    if manifests:
        if not is_workbook(manifests[0]) and (spare := [name for name in top if name.lower() in _WORKBOOKS]):
            choice.warn(str(folder), f"{manifests[0].name} is read, and {spare[0]} is not. To read that, give it.")
        return manifests[0].name, thin(chain.from_iterable(read_manifest(path, choice, folder) for path in manifests))
    if manifest := _only_manifest(folder, top, WORKBOOK_SUFFIXES, choice):
        return manifest.name, thin(read_manifest(manifest, choice))
    recordings = Recordings(folder, choice.encoding, language)
    entries = thin(entry for parent, names in walk(folder) for entry in recordings.within(parent, names))
    if not entries:
        paths = (parent / name for parent, names in walk(folder) for name in names)
        if files := [path for path in paths if path.suffix.lower() == ".parquet"]:
            return "Parquet", thin(read_parquet(files, choice, scratch))
    for message in recordings.left.messages():
        choice.warn(str(folder), message)
    if any(entry.text is not None for entry in entries):
        return "audio with subtitles" if recordings.subtitled else "audio with text files", entries
    unread = [name for name in top if name.lower().endswith((*MANIFEST_SUFFIXES, *WORKBOOK_SUFFIXES, ".txt"))]
    if entries and unread:
        log.warning(
            "Found no transcripts in %s. If %s lists them, give that file, or see docs/data.md.", folder, unread[0]
        )
    return "audio alone", entries


def with_text_beside(path: Path, choice: ColumnChoice, language: str | None = None) -> list[Entry]:
    recordings = Recordings(path.parent, choice.encoding, language)
    entries = list(recordings.within(path.parent, sorted(os.listdir(path.parent)), only=path.name))  # noqa: PTH208
    for message in recordings.left.messages():
        choice.warn(str(path.parent), message)
    return entries


def _metadata(folder: Path, names: list[str], wanted: tuple[str, ...] = _METADATA) -> list[Path]:
    found = [folder / name for name in names if name.lower() in wanted]
    if found[1:]:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Give the one to read.")
    return found


def _only_manifest(folder: Path, names: list[str], suffixes: tuple[str, ...], choice: ColumnChoice) -> Path | None:
    if "validated.tsv" in names:  # Common Voice: its other lists are parts of this one, or unchecked
        return folder / "validated.tsv"
    stems = {name.rpartition(".")[0] for name in names if is_audio(name)}  # a file beside one is about it alone
    tables = [name for name in names if name.lower().endswith(suffixes)]
    found = [folder / name for name in tables if name.rpartition(".")[0] not in stems]
    found = [path for path in found if _lists_audio(path, choice)]
    if found[1:]:
        raise InputError(
            f"{folder} has several manifests ({', '.join(path.name for path in found[:8])}). Give one of them."
        )
    return found[0] if found else None


def _lists_audio(path: Path, choice: ColumnChoice) -> bool:
    with suppress(InputError):
        look = ColumnChoice(choice.audio, choice.text, encoding=choice.encoding, quiet=True)
        first = next(read_manifest(path, look), None)
        # A spreadsheet with no transcripts is somebody's notes on the recordings.
        return bool(first and (first.text is not None or (is_audio(first.name) and not is_workbook(path))))
    return False
