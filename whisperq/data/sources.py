"""From what a user typed as SRC to a list of entries."""

import os
import random
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from whisperq.audio.decode import SUFFIXES
from whisperq.data.clip import Entry, Source
from whisperq.data.overlay import overlay_entries
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.readers.folders import Thin, read_folder, with_text_beside
from whisperq.data.readers.kaldi import KALDI_FILES, read_kaldi
from whisperq.data.readers.manifests import MANIFEST_SUFFIXES, read_manifest
from whisperq.data.readers.parquet import read_parquet
from whisperq.data.readers.parts import settle
from whisperq.data.readers.sheets import SOURCE, Sheet, read_sheet
from whisperq.data.readers.streams import stream_dataset
from whisperq.data.readers.text import transcript
from whisperq.data.readers.workbooks import is_workbook
from whisperq.errors import InputError, did_you_mean
from whisperq.options import PathLike
from whisperq.system.files import shipped
from whisperq.system.progress import log

Purpose = Literal["calibration", "evaluation"]

_LEAST_POOL = 20_000
_POOL_FOR_EACH = 10  # entries kept for each that is wanted


class _Pool:
    """A seeded, even draw from any number of entries, in memory that does not grow with them."""

    def __init__(self, wanted: int | None, seed: int) -> None:
        self._size = max(_LEAST_POOL, _POOL_FOR_EACH * wanted) if wanted else None
        self._draw = random.Random(seed).random
        self.listed = 0

    def __call__(self, entries: Iterable[Entry]) -> list[Entry]:
        kept: list[Entry] = []
        size, count = self._size, 0
        for count, entry in enumerate(entries, 1):
            if size is None or count <= size:
                kept.append(entry)
            elif (place := int(self._draw() * count)) < size:
                kept[place] = entry
        self.listed = count
        return kept


def check_sources(encoding: str | None = None, **sources: PathLike | None) -> None:
    """By purpose. It reads no audio, so a slip in a name is refused before a model is fetched or converted."""
    for purpose, src in sources.items():
        if src is None or str(src).startswith("hf:"):
            continue
        if isinstance(src, str) and src in _named():
            if Path(src).exists():
                log.warning("'%s' is whisperq's own source. For the one in this folder, write ./%s.", src, src)
        elif not str(src) or not Path(src).expanduser().exists():
            raise InputError(
                f"The {purpose} data '{src}' does not exist.{did_you_mean(str(src), _named())} "
                f"Give a folder, a manifest, a Parquet file, hf:NAME[:CONFIG[:SPLIT]], {' or '.join(_named())}."
            )
        else:
            sheet_at(src, encoding)


def sheet_at(src: PathLike, encoding: str | None = None) -> Sheet | None:
    """The sheet of clips to transcribe that `src` is, if it is one. Its own source is known to be there."""
    return _sheet(src, encoding)


def _sheet(src: PathLike, encoding: str | None) -> Sheet | None:
    if not _is_path(src) or not (sheet := read_sheet(Path(src).expanduser(), encoding)):
        return None
    if not sheet.source:
        raise InputError(f"{src} has no row that names its data in '{SOURCE}'. Give the original data instead.")
    if _is_path(sheet.source) and not Path(sheet.source).expanduser().exists():
        raise InputError(
            f"{src} holds transcripts for {sheet.source}, which does not exist any more. "
            f"Put that back, or write its new place in the column '{SOURCE}'."
        )
    return sheet


def location_of(src: PathLike, encoding: str | None = None) -> str:
    """A spelling that holds from any folder. For a sheet, that of its source."""
    src = sheet.source if (sheet := sheet_at(src, encoding)) else src
    if _is_path(src):
        return str(Path(src).expanduser().absolute())
    name, colon, rest = str(src).removeprefix("hf:").partition(":")
    is_folder = str(src).startswith("hf:") and Path(name).is_dir()
    return f"hf:{Path(name).resolve()}{colon}{rest}" if is_folder else str(src)


def identity(location: str) -> str:
    """Equal for two locations of one source."""
    return os.path.realpath(location) if _is_path(location) else location


def _is_path(src: PathLike) -> bool:
    return not (str(src).startswith("hf:") or (isinstance(src, str) and src in _named()))


def _named() -> dict[str, Any]:
    return tomllib.loads((shipped("calibration") / "sources.toml").read_text(encoding="utf-8"))


def open_source(
    src: PathLike,
    purpose: Purpose,
    wanted: int | None,
    seed: int,
    scratch: Path,
    choice: ColumnChoice,
    language: str | None = None,
) -> Source:
    """`wanted` bounds how much of a stream is read, and how much of a local source is kept.

    `language` is for entries that have none. A sheet gives the entries of its source, since its own rows were picked
    for being hard, and would be a biased sample.
    """
    name, sheet = str(src), _sheet(src, choice.encoding)
    src = sheet.source if sheet else src
    about = _named().get(src, {}) if isinstance(src, str) else {}
    location, choice = about.get(purpose, str(src)), ColumnChoice(by=choice.by) if about else choice
    hub_id, pool = None, _Pool(wanted, seed)
    if location.startswith("hf:"):
        spec = location.removeprefix("hf:")
        origin, kind = location, "a streamed data set"
        entries = pool(stream_dataset(spec, wanted, seed, scratch, choice))
        hub_id = None if Path(spec.partition(":")[0]).is_dir() else spec
    else:
        path = shipped("calibration") / location if about else Path(location).expanduser()
        if not about:
            check_sources(choice.encoding, **{purpose: src})
        origin, (kind, entries) = str(path.resolve()), _read_local(path, choice, pool, scratch, language)
    if not entries:
        raise InputError(f"The {purpose} data '{name}' holds no audio. Give a folder of audio files, or a manifest.")

    settle(entries)
    for entry in entries:
        entry.text = transcript(entry.text)
    transcribed = any(entry.text for entry in entries)  # a column of blanks is no transcript
    for entry in entries:
        entry.text, entry.language = entry.text if transcribed else None, entry.language or about.get("language")
    if language and (others := {entry.language for entry in entries} - {None, language}):
        named = f"{name} gives its own language ({', '.join(sorted(map(str, others)))}), which is used."
        log.warning("%s --language %s applies only to clips that have none.", named, language)
    for entry in entries:
        entry.language = entry.language or language
    choice.by.complete(entries)
    choice.by.check(str(src))
    if sheet:
        overlay_entries(entries, sheet)
        kind = f"{len(sheet.filled):,} transcript(s) of a sheet, over {src}"
    typed = sheet.transcripts if sheet else {}
    return Source(name, entries, origin, kind, pool.listed, about.get("synthetic", False), hub_id, typed)


def _read_local(
    path: Path, choice: ColumnChoice, thin: Thin, scratch: Path, language: str | None
) -> tuple[str, list[Entry]]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_folder(path, choice, thin, scratch, language)
    if not path.is_file():
        raise InputError(f"{path} is not a plain file or a folder. Save the manifest as a file.")
    if path.name in KALDI_FILES and (path.parent / "wav.scp").is_file():
        return "Kaldi", read_kaldi(path.parent, thin, choice.encoding)
    if suffix == ".parquet":
        return "Parquet", thin(read_parquet([path], choice, scratch))
    if suffix in (*MANIFEST_SUFFIXES, ".txt") or is_workbook(path):  # Excel saves tab-separated text as .txt
        return path.name, thin(read_manifest(path, choice))
    if suffix in SUFFIXES:
        return "one recording", thin(with_text_beside(path, choice, language))
    raise InputError(f"{path} is neither audio nor a manifest. Save it as .csv, .tsv, .xlsx, .jsonl or .parquet.")
