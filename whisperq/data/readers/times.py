"""A time, as people write one."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, NamedTuple

from whisperq.errors import InputError

# Seconds in one of each, by the names that a cell or a column's title may use
SCALES = {
    name: scale
    for scale, names in {
        1e-9: "ns nanos nanosecond nanoseconds",
        1e-6: "us μs usec micros microsecond microseconds",
        1e-3: "ms msec msecs milli millis millisec millisecs millisecond milliseconds millisekunden 毫秒",
        1.0: "s sec secs second seconds sek sekunden secondes segundos secondi 秒",
        60.0: "m min mins minute minutes minuten",
        3600.0: "h hr hrs hour hours",
    }.items()
    for name in names.split()
}
_LATEST = 1e9  # seconds; a Unix time is more
_PLAIN = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})?")
_CLOCK = re.compile(r"(?:0 days )?(?:(\d{1,4}):(?=\d\d?:))?(\d{1,5}):([0-5]?\d)(?:(?:[.,]|:(?=\d{3}$))(\d+))?")
_TIMECODE = re.compile(r"\d+:\d\d:\d\d[:;]\d\d")
_AMOUNT = re.compile(rf"(\d[\d.,]*+) ?({'|'.join(sorted(SCALES, key=len, reverse=True))})\.? ?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([., '’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # its mark is a decimal one, or sets off thousands
_FRACTION = re.compile(r"\d*([.,])\d+")


class Time(NamedTuple):
    value: float
    unit: Literal["seconds", "samples", "frames", "unnamed"]


@dataclass
class TimeReader:
    """For the cells of one table, whose plain numbers show what its `1,250` means."""

    decimal: str | None = None  # the mark

    def note(self, *cells: str) -> None:
        for cell in cells:
            if (match := _FRACTION.fullmatch(cell)) and not _EITHER.fullmatch(cell):
                self.decimal = match[1]

    def read(self, cell: str, unit: str = "") -> Time:
        """`unit` is the column's: a key of SCALES, `samples` or `frames`. A cell's own comes first."""
        if not unit and _PLAIN.fullmatch(cell):  # a manifest can hold millions
            return Time(float(cell), "unnamed")
        text = unicodedata.normalize("NFKC", cell).casefold() if len(cell) < 64 else ""
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, whole, fraction = clock.groups("0")
            return Time(int(hours) * 3600 + int(minutes) * 60 + float(f"{whole}.{fraction}"), "seconds")
        if _TIMECODE.fullmatch(text):
            raise InputError(f"'{cell}' counts frames, at an unknown rate. Write it as 00:01:02.500.")
        amounts = text.removeprefix("pt")  # ISO 8601
        if amounts[-1:].isdigit() or not amounts or _AMOUNT.sub("", amounts):
            value = self._number(text, cell, counted=bool(unit) and SCALES.get(unit, 0) < 1)
            if unit in ("samples", "frames"):
                return Time(value, "samples" if unit == "samples" else "frames")
            time = Time(value * SCALES[unit], "seconds") if unit else Time(value, "unnamed")
        else:
            parts = [self._number(each, cell, SCALES[own] < 1) * SCALES[own] for each, own in _AMOUNT.findall(amounts)]
            time = Time(sum(parts), "seconds")
        if time.value >= _LATEST:
            raise _not_a_time(cell)
        return time._replace(value=round(time.value, 9))

    def _number(self, text: str, cell: str, counted: bool) -> float:
        """`counted`: in a unit so small that its numbers are mostly whole."""
        if either := _EITHER.fullmatch(text):
            if either[1] == "," and not self.decimal and not counted:
                both = f"{text.replace(',', '.')} or {text.replace(',', '')}"
                raise InputError(f"'{cell}' may be {both}. Write the one that you mean.")
            if either[1] != (self.decimal or ".") and (counted or either[1] == ","):
                text = text.replace(either[1], "")
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            raise _not_a_time(cell) from None
        if not 0 <= value < 1e18:
            raise _not_a_time(cell)
        return value


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.match(cell))


def _not_a_time(cell: str) -> InputError:
    return InputError(f"'{cell[:40]}' is not a time. Write it in seconds, as 12.5, or as 00:01:02.500.")
