"""Tables with the audio inside, such as local Parquet files.

Audio columns are read as bytes and decoded by us, so neither torchcodec nor a system FFmpeg is needed.
"""

import secrets
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from whisperq.data.clip import Entry
from whisperq.data.readers.columns import ColumnChoice, Columns
from whisperq.errors import InputError, first_line


def read_parquet(paths: list[Path], choice: ColumnChoice, scratch: Path) -> Iterator[Entry]:
    """Lists every row. Audio is fetched only for the rows that are chosen."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    @lru_cache(maxsize=1)
    def audio_cells(path: Path, group: int, column: str) -> Any:
        return pq.ParquetFile(path).read_row_group(group, columns=[column])[column]

    @lru_cache(maxsize=None)  # noqa: UP033 (a row is written to disk once)
    def fetch(path: Path, group: int, column: str, row: int) -> Path:
        return spool(audio_cells(path, group, column)[row].as_py(), path.parent, scratch, f"{path}, row {row}")

    numbers = count()
    for path in paths:
        try:
            file = pq.ParquetFile(path)
            schema = file.schema_arrow
            paths_only = not any(
                choice.is_audio(own.name) and own.type not in (pa.string(), pa.large_string()) for own in schema
            )
            columns = Columns.find(schema.names, str(path), choice, cut=not paths_only)
            small = columns.names
            for group in range(file.num_row_groups):
                cells = file.read_row_group(group, columns=small).to_pydict()
                for row in range(file.metadata.row_group(group).num_rows):
                    name = f"{path.name}#{next(numbers)}"
                    audio = partial(fetch, path, group, columns.audio, row)
                    yield row_entry(columns, {key: cells[key][row] for key in small}, name, audio)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet ({first_line(error)}). Fetch it again.") from error


def row_entry(columns: Columns, row: dict[Any, Any], name: str, audio: Path | Callable[[], Path]) -> Entry:
    try:
        return columns.entry(row, name, audio)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def spool(cell: Any, folder: Path, scratch: Path, where: str) -> Path:
    """The file behind an audio cell: bytes, a path, or a struct of both."""
    content, location = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
    if not isinstance(content, bytes):
        if not isinstance(location, str) or not location:
            raise InputError(f"{where} has no audio: expected encoded bytes or a path. Remove the row.")
        if not location.startswith("hf://"):
            return folder / location if (folder / location).exists() else Path(location)
        from huggingface_hub import HfFileSystem

        content = HfFileSystem().read_bytes(location)
    path = scratch / f"{secrets.token_hex(8)}.audio"
    path.write_bytes(content)
    return path
