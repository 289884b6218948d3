"""Times as people write them, and which columns of a table say where in its file a row starts and ends."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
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
# As `_title` writes them, with no accents
_ROLES = {
    word: role
    for role, words in {
        "start": "start starts started starting begin begins beginning beg onset offset tmin xmin stime t0 "
        "anfang anfangs beginn debut inicio inizio comienzo poczatek начало 开始 開始 起始 from in von st",
        "end": "end ends ended ending stop finish tmax xmax etime "
        "ende fin fine fim einde eind koniec конец 结束 結束 終了 to out bis until till et t1",
        "length": "duration dur length len dauer duree duracion duracao durata длительность 时长",
    }.items()
    for word in words.split()
}
_VAGUE = "from to in out von bis st et t0 t1 until till".split()  # a call's `from` is a telephone number
_OF = "segment|seg|clip|utterance|utt|audio|speech|turn|chunk|sentence|cue|subtitle|caption|region|span|part"
_TIME = "timestamp|timecode|time|ts|tc|t|offset|position|pos|point|at|index|idx|zeit|temps|tiempo|hora|时间|時間|時刻"
_UNIT = "|".join([*SCALES, "samples?", "frames?", "(?:h+)?mm?ss(?:ms|[msf]{3})?"])
_TITLE = re.compile(
    rf"(?:{_OF})?(?:(?:{_TIME})(?:de)?|(?P<before>ms|secs?|seconds|samples?|frames?))??(?P<word>{'|'.join(_ROLES)})"
    rf"(?:{_TIME}){{0,2}}?(?:(?:in)?(?P<after>{_UNIT})(?:index|idx)?)?"
)
_TIME_WORD = re.compile(r"\b(?:start|begin|end|stop|onset|offset|time(?:s|stamps?|codes?)?)\b")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?([./-])\d\d?\1\d{2,4}\b|1\d{9}(?:\d{3})?(?:\.\d+)?$")  # or a Unix time
_BLANK = ("", "na", "n/a", "nan", "null", "none", "-")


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


class TimeColumn(NamedTuple):
    name: str
    word: str
    role: str
    unit: str  # a key of SCALES, `samples`, `frames`, or empty


class Part(NamedTuple):
    """What a row says. Its file may be needed to turn that into seconds."""

    start: Time
    stop: Time | None  # None: to the end of the file
    timing: "Timing"


@dataclass
class Timing:
    """The time columns of one table. Its first row with times shows whether they are places in a recording."""

    where: str
    start: TimeColumn | None
    stop: TimeColumn | None  # an end or a length
    others: list[str]  # columns with no use, of which no cell has shown yet whether it is a time
    reader: TimeReader
    _checked: bool = False

    @classmethod
    def find(cls, names: Iterable[str], where: str, decimal: str | None, unexplained: Iterable[str]) -> "Timing":
        """Where no part is read, a time in one of the `unexplained` columns is refused."""
        names = list(names)
        found = [column for name in names if (column := _time_column(name))]
        if any(column.word == "onset" for column in found):  # as phoneticians pair them
            found = [column._replace(role="end") if column.word == "offset" else column for column in found]
        starts = [column for column in found if column.role == "start"]
        start = min(starts, key=lambda own: (not _is_offset(own), *_doubts(own)), default=None)
        first = "length" if start and _is_offset(start) else "end"
        stops = [column for column in found if start and column.role != "start"]
        stop = min(stops, key=lambda own: (own.role != first, *_doubts(own)), default=None)
        if start and ((not stop and start.word != "offset") or (start.word in _VAGUE and stop and stop.role != "end")):
            start = stop = None
        used = [column.name for column in (start, stop) if column]
        if twice := next((name for name in used if list(map(_title, names)).count(_title(name)) > 1), None):
            raise InputError(f"{where} has two columns called '{twice}'. Rename one.")
        # A length alone describes the whole file.
        lengths = [column.name for column in found if column.role == "length"]
        return cls(
            where, start, stop, [name for name in unexplained if name not in used + lengths], TimeReader(decimal)
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in (self.start, self.stop) if column]

    @property
    def is_offset(self) -> bool:
        return bool(self.start and _is_offset(self.start))

    @property
    def is_idle(self) -> bool:
        return self._checked and not (self.start or self.others)

    def part(self, cells: list[str], row: Mapping[str | None, object]) -> Part | None:
        """`cells` are the row's, in the order of `names`."""
        start, stop, *_ = ("" if cell.lower() in _BLANK else cell for cell in (*cells, "", ""))
        self.reader.note(start, stop)
        if not self._checked:
            self._check(start, stop)
        if not self.start:
            self._check_others(row)
        if not self.start or not (start or (stop and self.stop and self.stop.role == "end")):
            return None
        if not start:
            raise InputError(f"It has an end, and nothing in '{self.start.name}'. Fill in both, or neither.")
        begins = self.reader.read(start, self.start.unit)
        if not self.stop or stop in ("", "-1", "-1.0"):
            return Part(begins, None, self)
        ends = self.reader.read(stop, self.stop.unit)
        for time, bare, other in ((begins, self.start, self.stop), (ends, self.stop, self.start)):
            if time.unit == "unnamed" and other.unit and SCALES.get(other.unit) != 1:
                raise InputError(
                    f"'{other.name}' names its unit, and '{bare.name}' does not. "
                    f"Add it to the name, as in {bare.word}_s or {bare.word}_ms."
                )
        if (
            self.stop.role == "end"
            and ends.value <= begins.value
            and (ends.unit == "samples") == (begins.unit == "samples")
        ):
            raise InputError("It does not end after it starts. Correct the times, or remove the row.")
        return Part(begins, ends, self)

    def _check(self, start: str, stop: str) -> None:
        if self.start and start and not self._are_places(self.start, start, stop):
            self.start = self.stop = None
        self._checked = bool(start or not self.start)

    def _check_others(self, row: Mapping[str | None, object]) -> None:
        cells = {name: str(row.get(name)).strip().lower() for name in self.others}
        self.others = [name for name, cell in cells.items() if cell in _BLANK and _named_as_time(name)]
        for name, cell in cells.items():
            is_time = is_clock(cell) or (_named_as_time(name) and re.match(r"[\[(]?\.?\d", cell))
            if is_time and not (_DATE.match(cell) or cell.endswith(("am", "pm"))):
                raise InputError(
                    f"'{name[:40]}' looks like a time, but does not say which part of the file the row means. Give "
                    "columns `start` and `end`, in seconds into the file. If files are to be heard whole, remove it."
                )

    def _are_places(self, column: TimeColumn, start: str, stop: str) -> bool:
        if _DATE.match(start) and (not start.isdigit() or SCALES.get(column.unit, 1) >= 1e-3):
            return False
        if column.word in _VAGUE:
            return all(re.match(r"(?!0\d{3}|\d{7})[\d.,:]+ ?\w{0,3}$", cell) for cell in (start, stop))
        return not start.lower().endswith(("am", "pm"))


def time_names(names: Iterable[str]) -> list[str]:
    """Those that are called a start or an end."""
    found = filter(None, map(_time_column, names))
    return [column.name for column in found if column.role != "length" and column.word not in _VAGUE]


def lacks_unit(name: str) -> bool:
    return bool((column := _time_column(name)) and not column.unit)


def _is_offset(column: TimeColumn) -> bool:
    return _title(column.name) == "offset"


def _doubts(column: TimeColumn) -> tuple[bool, ...]:
    return column.word in _VAGUE, column.unit == "frames", column.unit == "samples", not column.unit


def _named_as_time(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", name).lower()
    return bool(time_names([name]) or _TIME_WORD.search(words))


def _title(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name))).casefold()


@lru_cache(maxsize=1024)
def _time_column(name: str) -> TimeColumn | None:
    if not (match := _TITLE.fullmatch(_title(name))):
        return None
    unit = match["after"] or match["before"] or ""
    if unit.startswith(("sample", "frame")):
        unit = f"{unit.removesuffix('s')}s"
    elif unit not in SCALES:  # the pattern of a clock, which its cells show anyway
        unit = ""
    return TimeColumn(name, match["word"], _ROLES[match["word"]], unit)
