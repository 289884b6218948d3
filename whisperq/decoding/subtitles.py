"""Segments as SubRip and WebVTT."""

import html
from collections.abc import Iterator, Sequence

Cue = tuple[float, float, str]  # start and end in seconds, and the text
_SHORTEST_MS = 10  # parsers drop or refuse a cue that takes no time


def to_srt(segments: Sequence[Cue]) -> str:
    # SubRip has no escapes. A word joiner keeps players from taking text for a tag or a time, and shows as nothing.
    def plain(text: str) -> str:
        return text.replace("<", "<\u2060").replace("{\\", "{\u2060\\").replace("-->", "--\u2060>")

    return "".join(f"{at}\n{span}\n{plain(text)}\n\n" for at, (span, text) in enumerate(_cues(segments, ","), 1))


def to_vtt(segments: Sequence[Cue]) -> str:
    return "WEBVTT\n\n" + "".join(f"{span}\n{html.escape(text, False)}\n\n" for span, text in _cues(segments, "."))


def _cues(segments: Sequence[Cue], point: str) -> Iterator[tuple[str, str]]:
    def clock(ms: int) -> str:
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"

    end = 0
    for begins, ends, text in segments:
        start = max(end, round(1000 * begins))
        end = max(start + _SHORTEST_MS, round(1000 * ends))
        yield f"{clock(start)} --> {clock(end)}", " ".join(text.split())
