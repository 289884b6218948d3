"""Tables with the audio inside: local Parquet files, and data sets streamed from the Hub.

Audio columns are read as bytes and decoded by us, so neither torchcodec nor a system FFmpeg is needed.
"""

import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeVar

from whisperq.data.clip import Entry
from whisperq.data.readers.columns import ColumnChoice, Columns
from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.system.progress import progress

T = TypeVar("T")

_REACH_SECONDS = 15
_STALL_SECONDS = 180  # a row arrives only with its whole row group, which can be 100 MB
_POOL = 4  # rows read for each row wanted, for the sample to choose from
_SHARDS_MIXED = 4
_WAYS_OUT = "Use a folder of your own audio, or the built-in synthetic set (--calibration demo, --data demo)."


def read_parquet(paths: list[Path], choice: ColumnChoice, scratch: Path) -> Iterator[Entry]:
    """Lists every row. Audio is fetched only for the rows that are chosen."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    @lru_cache(maxsize=1)
    def audio_cells(path: Path, group: int, column: str) -> Any:
        return pq.ParquetFile(path).read_row_group(group, columns=[column])[column]

    @lru_cache(maxsize=None)  # noqa: UP033 (a row is written to disk once)
    def fetch(path: Path, group: int, column: str, row: int) -> Path:
        return _spool(audio_cells(path, group, column)[row].as_py(), path.parent, scratch, f"{path}, row {row}")

    numbers = count()
    for path in paths:
        try:
            file = pq.ParquetFile(path)
            columns = Columns.find(file.schema_arrow.names, str(path), choice)
            small = [name for name in (columns.text, columns.language, columns.speaker) if name]
            for group in range(file.num_row_groups):
                cells = file.read_row_group(group, columns=small).to_pydict()
                for row in range(file.metadata.row_group(group).num_rows):
                    name = f"{path.name}#{next(numbers)}"
                    audio = partial(fetch, path, group, columns.audio, row)
                    yield _entry(columns, {key: cells[key][row] for key in small}, name, audio)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet ({first_line(error)}). Fetch it again.") from error


def _entry(columns: Columns, row: dict[Any, Any], name: str, audio: Path | Callable[[], Path]) -> Entry:
    try:
        return replace(columns, offset=None).entry(row, name, audio)  # the audio in a table is already cut
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def stream_dataset(spec: str, wanted: int | None, seed: int, scratch: Path, choice: ColumnChoice) -> list[Entry]:
    """`spec` is NAME[:CONFIG[:SPLIT]]. Reads a seeded pool of rows, or all of them when `wanted` is None."""
    name, config, split = (*spec.split(":", 2), "", "")[:3]
    try:
        if not Path(name).is_dir():
            _within(_REACH_SECONDS, partial(_ask_hub, name))
        rows = _within(_STALL_SECONDS, partial(_open_stream, name, config, split, wanted, seed))
        entries: list[Entry] = []
        with progress(f"Streaming {name}", _POOL * wanted if wanted else float("inf")) as advance:
            while (row := _within(_STALL_SECONDS, partial(next, rows, None))) is not None:
                columns = Columns.find(row, f"hf:{spec}", choice)
                label = str(row.get("id") or f"{name}#{len(entries)}")
                spool = partial(_spool, row[columns.audio], Path(name), scratch, label)
                try:
                    entries.append(_entry(columns, row, label, spool()))
                except InputError:  # it is raised again if the row is chosen, where --skip-bad can hold
                    entries.append(_entry(columns, row, label, spool))
                advance(1)
        return entries
    except WhisperqError:
        raise
    except Exception as error:  # the Hub client, fsspec and Arrow share no base class
        raise InputError(f"Cannot read the data set {name} ({first_line(error)}). {_WAYS_OUT}") from error


def _ask_hub(name: str) -> None:
    # One call with no retries. `datasets` keeps trying a dead host for minutes.
    from huggingface_hub import HfApi

    HfApi().dataset_info(name, timeout=_REACH_SECONDS)


def _open_stream(name: str, config: str, split: str, wanted: int | None, seed: int) -> Iterator[dict[str, Any]]:
    import datasets

    datasets.disable_progress_bars()
    splits = datasets.load_dataset(name, config or None, streaming=True)
    if not split and len(splits) == 1:
        split = next(iter(splits))
    if split not in splits:
        raise InputError(f"Name one of the splits of {name} ({', '.join(splits)}): hf:{name}:{config}:SPLIT.")
    stream = splits[split]
    for column, feature in (stream.features or {}).items():
        if isinstance(feature, datasets.Audio):
            stream = stream.cast_column(column, datasets.Audio(decode=False))
    if wanted is None:
        return iter(stream)
    # Rows are stored speaker by speaker, so the pool mixes several shards.
    shuffled = stream.shuffle(seed=seed, buffer_size=_POOL * wanted, max_buffer_input_shards=_SHARDS_MIXED)
    return islice(shuffled, _POOL * wanted)


def _spool(cell: Any, folder: Path, scratch: Path, where: str) -> Path:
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


def _within(seconds: float, work: Callable[[], T]) -> T:
    """The Hub client has no overall deadline, so it runs on a thread that can be left behind."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return result.result(seconds)
    except TimeoutError:
        raise TimeoutError(f"no answer in {seconds:.0f} s") from None
