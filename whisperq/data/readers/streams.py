"""Data sets streamed from the Hub."""

import heapq
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, TypeVar

from whisperq.data.clip import Entry
from whisperq.data.readers.columns import ColumnChoice, Columns
from whisperq.data.readers.parquet import row_entry, spool
from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.system.progress import progress

Row = dict[str, Any]

_REACH_SECONDS = 15
_STALL_SECONDS = 180
_POOL = 4  # rows kept for each row wanted, for the sample to choose from
_READ = 4  # rows read for each that is kept: neighbours come from one recording
_LEAST_FILES = 8  # that are read from, where there are as many
_WAYS_OUT = "Use a folder of your own audio, or the built-in synthetic set (--calibration demo, --data demo)."
T = TypeVar("T")


def stream_dataset(spec: str, wanted: int | None, seed: int, scratch: Path, choice: ColumnChoice) -> list[Entry]:
    """`spec` is NAME[:CONFIG[:SPLIT]]. Reads a seeded pool of rows, or all of them when `wanted` is None."""
    name, config, split = (*spec.split(":", 2), "", "")[:3]
    try:
        if not Path(name).is_dir():
            with_idle_timeout(_REACH_SECONDS, partial(_ask_hub, name))
        stream = with_idle_timeout(_STALL_SECONDS, partial(_open_stream, name, config, split))
        if stream.features:  # so that a slip is refused before the download
            choice.by.note(stream.features)
            choice.by.check(f"hf:{spec}", complete=False)
        rows = _pool(stream, _POOL * wanted, seed, name) if wanted else _rows(stream)
        entries: list[Entry] = []
        title = Path(name).resolve().name if Path(name).is_dir() else name  # however the folder is spelled
        with progress(f"Reading {name}", _POOL * wanted if wanted else float("inf")) as advance:
            for row in rows:
                columns = Columns.find(row, f"hf:{spec}", choice, cut=True)
                label = str(row.get("id") or f"{title}#{len(entries)}")
                fetch = partial(spool, row[columns.audio], Path(name), scratch, label)
                try:
                    entries.append(row_entry(columns, row, label, fetch()))
                except InputError:  # it is raised again if the row is chosen, where --skip-bad can hold
                    entries.append(row_entry(columns, row, label, fetch))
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


def _open_stream(name: str, config: str, split: str) -> Any:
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
    return stream


def _rows(stream: Any) -> Iterator[Row]:
    rows = iter(stream)
    while (row := with_idle_timeout(_STALL_SECONDS, partial(next, rows, None))) is not None:
        yield row


def _pool(stream: Any, size: int, seed: int, name: str) -> list[Row]:
    """Rows are stored recording by recording. So many parts are read, and each gives an equal share of its rows."""
    rng, total = random.Random(seed), _READ * size
    depth = ceil(total / min(stream.num_shards, _LEAST_FILES))
    kept: list[tuple[float, Row]] = []
    with progress(f"Streaming {name}", total) as advance:
        for part in _parts(stream, rng):
            rows = list(islice(_rows(part), depth))
            rng.shuffle(rows)
            ranked = [(place + rng.random(), row) for place, row in enumerate(rows)]
            kept = heapq.nsmallest(size, kept + ranked, key=lambda pair: pair[0])
            advance(min(total, len(rows)))
            if (total := total - len(rows)) <= 0:
                break
    return [row for _, row in kept]


def _parts(stream: Any, rng: random.Random) -> Iterator[Any]:
    """Row groups in a seeded order, each file giving one before any gives two. Other formats give whole files."""

    def shuffled(whole: Any) -> Iterator[Any]:
        count = whole.num_shards
        return (whole.shard(count, index) for index in rng.sample(range(count), count))

    later = []
    for file in shuffled(stream):
        later.append(groups := shuffled(with_idle_timeout(_STALL_SECONDS, file.reshard)))  # reads the file's footer
        yield from islice(groups, 1)
    while turn := [group for groups in later for group in islice(groups, 1)]:
        yield from turn


def with_idle_timeout(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError once a whole span of `seconds` brings no data. One row can need a download of 100 MB.

    The Hub client retries for many minutes, so it runs on a thread that can be left behind.
    """
    from huggingface_hub import get_session

    result: Future[T] = Future()
    responses: list[Any] = []

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    hooks, received = get_session().event_hooks["response"], 0
    hooks.append(responses.append)
    try:
        threading.Thread(target=run, daemon=True).start()
        while not wait([result], seconds).done:
            before, received = received, sum(each.num_bytes_downloaded for each in responses if each.is_success)
            if received == before:
                raise TimeoutError(f"no answer in {seconds:.0f} s")
        return result.result()
    finally:
        hooks.remove(responses.append)
