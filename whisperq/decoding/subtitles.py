"""Segments as SubRip and WebVTT."""

import heapq
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

Cue = tuple[float, float, *tuple[str, ...]]  # start and end in seconds, and the lines
_Words = Sequence[tuple[float, float, str]]
_SHORTEST_MS = 10  # parsers drop or refuse a cue that takes no time
_COLUMNS = 42  # in each of a cue's two lines, as broadcasters have it
_LONGEST = 7  # seconds
_PAUSE = 1.5  # seconds, through which no text stays on the screen
_SENTENCE_ENDS, _CLAUSE_ENDS = tuple(".!?。！？।؟"), tuple(",;:，、；：،")
_ABBREVIATION = re.compile(r"\s*[A-Z][b-df-hj-np-tv-xz]{0,3}\.")  # an initial, or a title such as Mrs.


def to_srt(*channels: Sequence[Cue]) -> str:
    # SubRip has no escapes. A word joiner keeps players from taking text for a tag or a time, and shows as nothing.
    def plain(text: str) -> str:
        return text.replace("<", "<\u2060").replace("{\\", "{\u2060\\").replace("-->", "--\u2060>")

    return "".join(f"{at}\n{span}\n{plain(text)}\n\n" for at, (span, text) in enumerate(_cues(channels, ","), 1))


def to_vtt(*channels: Sequence[Cue]) -> str:
    return "WEBVTT\n\n" + "".join(f"{span}\n{html.escape(text, False)}\n\n" for span, text in _cues(channels, "."))


def _cues(channels: Iterable[Sequence[Cue]], point: str) -> Iterator[tuple[str, str]]:
    """Only cues of different channels may overlap."""

    def clock(ms: int) -> str:
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"

    def timed(segments: Sequence[Cue]) -> Iterator[tuple[int, int, str]]:
        end = 0
        for begins, ends, *lines in segments:
            start = max(end, round(1000 * begins))
            end = max(start + _SHORTEST_MS, round(1000 * ends))
            yield start, end, "\n".join(" ".join(line.split()) for line in lines)

    return ((f"{clock(start)} --> {clock(end)}", text) for start, end, text in heapq.merge(*map(timed, channels)))


def readable(segments: Iterable[_Words]) -> list[Cue]:
    """Cues of one or two short lines, from the words of each segment."""
    cues = [cue for words in segments if words for cue in _cut(words)]
    if cues and cues[-1][0] == cues[-1][1]:  # it must be given some time, and there may be none after it
        limit = cues[-1][1]
        for at in reversed(range(len(cues))):
            start, end, *lines = cues[at]
            end = min(end, limit)
            cues[at] = (limit := max(0, min(start, end - _SHORTEST_MS / 1000)), end, *lines)
    return cues


def _cut(words: _Words) -> Iterator[Cue]:
    start, end, places = words[0][0], words[-1][1], range(1, len(words))
    widths = [0, *accumulate(_width(text) for _, _, text in words)]

    def pause(at: int) -> float:
        return words[at][0] - words[at - 1][1]

    def awkwardness(at: int) -> float:
        """In columns: how unequal the two sides are, less what a break at this mark and this pause is worth."""
        before = words[at - 1][2]
        mark = 48 if ends_a_sentence(before) else 24 * before.endswith(_CLAUSE_ENDS)
        return abs(widths[-1] - 2 * widths[at]) - mark - 40 * pause(at)

    def line(part: _Words) -> str:
        return "".join(text for _, _, text in part).strip()

    pauses = [at for at in places if pause(at) > _PAUSE]
    if not places or (end - start <= _LONGEST and not pauses):
        if not places or _width(line(words)) <= _COLUMNS:
            yield start, end, line(words)
            return
        halves = places if widths[-1] <= 2 * _COLUMNS + 2 else ()
        if fitting := [at for at in halves if max(_width(line(words[:at])), _width(line(words[at:]))) <= _COLUMNS]:
            at = min(fitting, key=awkwardness)
            yield start, end, line(words[:at]), line(words[at:])
            return
    at = min(pauses or places, key=awkwardness)
    yield from _cut(words[:at])
    yield from _cut(words[at:])


def ends_a_sentence(word: str) -> bool:
    return word.endswith(_SENTENCE_ENDS) and not _ABBREVIATION.fullmatch(word)


def _width(text: str) -> int:
    """In columns, of which a Han character takes two, and an accent none."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else unicodedata.category(each) != "Mn" for each in text)
