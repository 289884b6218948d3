"""From what a user typed as SRC to a list of entries."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Literal

from whisperq.data.clip import Entry, Source
from whisperq.data.files import SUFFIXES
from whisperq.data.manifests import MANIFEST_SUFFIXES, read_folder, read_manifest, visible_files
from whisperq.data.tables import read_parquet, stream_dataset
from whisperq.errors import InputError, did_you_mean
from whisperq.files import PathLike, shipped
from whisperq.progress import log

DEFAULT_CALIBRATION = "peoples-speech"

Purpose = Literal["calibration", "evaluation"]


def open_source(src: PathLike, purpose: Purpose, wanted: int | None, seed: int, scratch: Path) -> Source:
    """`wanted` bounds how much of a stream is read. Local sources are always listed whole."""
    name = str(src)
    named = tomllib.loads((shipped("calibration") / "sources.toml").read_text(encoding="utf-8"))
    about = named.get(src, {}) if isinstance(src, str) else {}
    location = about.get(purpose, name)
    hub_id = None
    if location.startswith("hf:"):
        spec = location.removeprefix("hf:")
        origin, entries = location, stream_dataset(spec, wanted, seed, scratch)
        hub_id = None if Path(spec.partition(":")[0]).is_dir() else spec
    else:
        path = shipped("calibration") / location if about else Path(location).expanduser()
        if not name or not path.exists():
            raise InputError(
                f"The {purpose} data '{name}' does not exist.{did_you_mean(name, named)} "
                f"Give a folder, a manifest, a Parquet file, hf:NAME[:CONFIG[:SPLIT]], {' or '.join(named)}."
            )
        origin, entries = str(path.resolve()), _read_local(path, scratch)
    if not entries:
        raise InputError(f"The {purpose} data '{name}' holds no audio. Give a folder of audio files, or a manifest.")

    transcribed = any(entry.text for entry in entries)  # a column of blanks is no transcript
    entries = [
        replace(entry, text=entry.text if transcribed else None, language=entry.language or about.get("language"))
        for entry in entries
    ]
    return Source(name, entries, origin, about.get("synthetic", False), hub_id)


def _read_local(path: Path, scratch: Path) -> list[Entry]:
    suffix = path.suffix.lower()
    if path.is_dir():
        files = visible_files(path)
        entries = read_folder(path, files)
        if not entries:
            return read_parquet([file for file in files if file.suffix.lower() == ".parquet"], scratch)
        unread = [file for file in files if file.suffix.lower() in (*MANIFEST_SUFFIXES, ".txt")]
        if unread and all(entry.text is None for entry in entries):
            log.warning(
                "Found no transcripts in %s. If %s holds them, they need to be in a metadata.csv with the columns "
                "file_name and transcription.",
                path,
                unread[0].name,
            )
        return entries
    if suffix == ".parquet":
        return read_parquet([path], scratch)
    if suffix in MANIFEST_SUFFIXES:
        return read_manifest(path)
    if suffix in SUFFIXES:
        return [Entry(path.name, path)]
    raise InputError(f"{path} is neither audio nor a manifest. Manifests end in .csv, .tsv, .jsonl or .parquet.")
