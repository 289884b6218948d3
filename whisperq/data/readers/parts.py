"""The part and the channel of its file that a row means, where only the file can settle it.

This runs after a source is thinned, and reads headers, so that listing a large manifest opens no audio.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import av

from whisperq.audio.decode import Span, stated_seconds, stream_audio
from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.data.clip import Entry
from whisperq.data.readers.timing import Part, Time
from whisperq.errors import InputError

T = TypeVar("T")

_WITNESSES = 200  # rows that speak for a table, if they all agree
_PADDING_SECONDS = 0.15  # that a codec adds to a clip
_ROUNDING_SECONDS = 1
_LONG_SECONDS = 100  # a usual part that is longer suggests a smaller unit
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_MIXED = ("all", "both", "mix", "mixed", "mono", "stereo")
_NAME_SIDES = "Write A and B, or left and right. If it means something else, rename the column."
_ALONE = {"protocol_whitelist": "none"}  # so that a playlist opens nothing else


@dataclass(slots=True)
class Unsettled(Entry):
    part: Part | None = None
    side: str = ""  # its cell in a channel column
    rate: float = 0  # samples a second, where its table says


class _Header(NamedTuple):
    """All 0 for a file that cannot be read, which is reported when it is decoded."""

    seconds: float = 0
    rate: int = 0
    channels: int = 0


Headers = Callable[[Entry], _Header]


def settle(entries: Sequence[Entry]) -> None:
    rows, read = [entry for entry in entries if isinstance(entry, Unsettled)], cache(_header)

    def header(entry: Entry) -> _Header:
        with suppress(InputError):
            return read(entry.path())
        return _Header()

    counts, tables = Counter((row.name, row.side) for row in rows), defaultdict(list)
    for row in rows:
        if row.part:
            tables[tuple(row.part.timing.names)].append(row)
    for timed in tables.values():
        once = [row for row in timed if counts[row.name, row.side] == 1]
        for row in _those(once, lambda row: _is_cut(row, header(row)), header):
            row.part = None
        _check_unit([(row, row.part) for row in timed if row.part], header)
    for row in rows:
        if row.part:
            counted = "samples" in (row.part.start.unit, row.part.stop and row.part.stop.unit)
            row.span = _span(row.part, row.rate or (counted and header(row).rate) or SAMPLE_RATE)
    parted = {row.name for row in rows if row.span}
    if whole := [entry.name for entry in entries if not entry.span and entry.name in parted]:
        raise InputError(
            f"{len(whole):,} row(s) have no start, though other rows cut up their file, such as {whole[0]!r}. "
            "Give them their times, or remove them."
        )
    _set_channels([row for row in rows if row.side and row.side not in _MIXED], header)


def _those(rows: list[Unsettled], holds: Callable[[Unsettled], bool], header: Headers) -> list[Unsettled]:
    answers = {holds(row) for row in _witnesses(rows) if header(row).seconds}
    if len(answers) == 2:
        return list(filter(holds, rows))
    return rows if True in answers else []


def _witnesses(rows: list[T]) -> list[T]:
    return rows[:: len(rows) // _WITNESSES + 1]


def _span(part: Part, rate: float) -> Span:
    def seconds(time: Time) -> float:
        return time.value / rate if time.unit == "samples" else time.value

    start = seconds(part.start)
    if part.stop is None or part.timing.stop is None:
        return Span(start, None)
    return Span(start, round(seconds(part.stop) - start, 9) if part.timing.stop.role == "end" else seconds(part.stop))


def _is_cut(row: Unsettled, file: _Header) -> bool:
    """Whether the file is the part, and the times give its place in another recording."""
    if not row.part or not file.seconds:
        return False
    rate = row.rate or file.rate or SAMPLE_RATE
    start, length = _span(row.part, rate)
    outside = start + (length or 0) > file.seconds + _ROUNDING_SECONDS
    if not length or (row.part.timing.is_offset and not outside):  # NeMo's offset is always into the file itself
        return False
    if abs(length - file.seconds) <= (_ROUNDING_SECONDS if outside else _PADDING_SECONDS):
        return True
    # The whole file is right in any unit, so one that is not named may be tried.
    rates = {"unnamed": (1000, rate), "frames": (24, 25, 30, 100, rate)}.get(row.part.start.unit, ())
    return any(abs(length / each - file.seconds) <= _PADDING_SECONDS for each in rates)


def _check_unit(timed: list[tuple[Unsettled, Part]], header: Headers) -> None:
    if not timed:
        return
    timing = timed[0][1].timing
    named = f"{timing.where}: the unit of {' and '.join(map(repr, timing.names))} is unclear"
    way_out = "Put it in the columns' names, as in start_s, start_ms or start_sample."
    times = [time for _, part in timed for time in (part.start, part.stop) if time]
    if any(time.unit == "frames" for time in times):
        raise InputError(f"{named}, since a frame has no fixed length. {way_out}")
    if not all(time.unit == "unnamed" for time in times):
        return
    spans = [(row, _span(part, SAMPLE_RATE)) for row, part in timed]
    if median(span.length or 0 for _, span in spans) < _LONG_SECONDS:
        return
    ends = [(row, span.start + (span.length or 0)) for row, span in _witnesses(spans) if header(row).seconds]
    late = [(row, end) for row, end in ends if end > header(row).seconds + _ROUNDING_SECONDS]
    if late and 2 * len(late) >= len(ends):  # fewer are slips, which --skip-bad can pass over
        row, end = late[0]
        raise InputError(
            f"{named}: a row ends at {end:.10g}, and {row.name} lasts {header(row).seconds:.1f} s. {way_out}"
        )


def _set_channels(rows: list[Unsettled], header: Headers) -> None:
    if not (rows := _those(rows, lambda row: header(row).channels > 1, header)):  # a mono file is one side already
        return
    sides = {row.side for row in rows}
    numbers = {side: int(match[1]) for side in sides if (match := re.fullmatch(r"(?:ch\w*?\W?)?(\d\d?)(?:\.0)?", side))}
    if not (sides <= _SIDES.keys() or sides == numbers.keys()):
        if all(
            "channel" in map(str.lower, row.columns) for row in rows
        ):  # --by says that it is a broadcaster, or the like
            return
        odd = min(sides - _SIDES.keys() - numbers.keys() or sides)
        raise InputError(f"The channel column holds {odd[:40]!r}, which names no channel of its file. {_NAME_SIDES}")
    most, count = max(numbers.values(), default=0), max(header(row).channels for row in _witnesses(rows))
    first = 0 if 0 in numbers.values() else 1
    if numbers and most != count - 1 + first and (first or most >= count):
        raise InputError(
            f"The channel column's numbers go up to {most}, the files have {count} channels, and it is unclear where "
            f"the count starts. {_NAME_SIDES}"
        )
    for row in rows:
        row.channel = numbers[row.side] - first if numbers else _SIDES[row.side]


def _header(path: Path) -> _Header:
    with suppress(av.FFmpegError, OSError, InputError):
        if path.is_file():
            seconds = stated_seconds(path) or sum(map(len, stream_audio(path))) / SAMPLE_RATE
            with path.open("rb") as file, av.open(file, "r", options=_ALONE, metadata_errors="ignore") as container:
                for stream in container.streams.audio:
                    if codec := stream.codec_context:
                        return _Header(seconds, codec.sample_rate, codec.channels)
    return _Header()
