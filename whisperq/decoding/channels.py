"""One transcript of a call that has a speaker on each channel."""

from collections.abc import Sequence
from dataclasses import replace

from whisperq.decoding.transcript import Segment, Transcript


def interleaved(sides: Sequence[Transcript]) -> Transcript:
    """In order of time. A channel that only repeats another, as in mono saved as stereo, is left out."""
    distinct = {side.segments: number for number, side in reversed(list(enumerate(sides)))}
    found = (replace(segment, channel=number) for segments, number in distinct.items() for segment in segments)
    segments: list[Segment] = sorted(found, key=lambda segment: (segment.start, segment.channel))
    longest = max(sides, key=lambda side: len(side.tokens))
    return replace(
        longest,
        text="".join(segment.text for segment in segments).lstrip(),
        segments=tuple(segments),
        tokens=tuple(token for segment in segments for token in segment.tokens),
        stop_reason=next((side.stop_reason for side in sides if side.stop_reason != "eos"), "eos"),
        words=None if longest.words is None else tuple(word for segment in segments for word in segment.words),
        windows=sum(side.windows for side in sides),
        unfolded_windows=sum(side.unfolded_windows for side in sides),
        retried_windows=sum(side.retried_windows for side in sides),
    )
