"""Where a track's frames lie in time, as a player would show it."""

from collections.abc import Iterator
from itertools import chain, pairwise

import av
from av.container import InputContainer

from whisperq.audio.containers import format_of

# Other formats store no times, and FFmpeg's guesses at them can drift.
_FROM_ZERO = frozenset("asf avi matroska mov mxf nut".split())
_FROM_ANY_CLOCK = frozenset("flv live_flv mpeg mpegts ogg wtv".split())

# In seconds
_CODEC_DELAY = 0.3  # at most: AAC's 2,112 samples at 8 kHz
_SHORTEST_GAP = 0.2  # shorter ones are closed until they add up to this
_JITTER = 0.015
_STEP = 1  # the most between two frames that belong together
_LONGEST_WAIT = 3 * 3600  # a later time is that of a clock, which was started long before
_LONGEST_DROPOUT = 600  # where a clock may be set anew at any point


def lead_in(container: InputContainer, stream: av.AudioStream, first: av.AudioFrame) -> float:
    """The seconds before the track's first frame."""
    form, time = format_of(container), time_of(first, stream)
    if time is None or form not in _FROM_ZERO | _FROM_ANY_CLOCK:
        return 0
    start = time if container.start_time is None else container.start_time / av.time_base
    lead = time if form in _FROM_ZERO and start <= _LONGEST_WAIT else time - start
    return lead if _CODEC_DELAY < lead <= _longest_gap(form) else 0


def with_gaps(
    frames: Iterator[av.AudioFrame], container: InputContainer, stream: av.AudioStream
) -> Iterator[av.AudioFrame | float]:
    """The frames, and between them the seconds for which the track has none."""
    form = format_of(container)
    if form not in _FROM_ZERO | _FROM_ANY_CLOCK:
        yield from frames
        return
    due = ended = None  # by the samples so far; by the last frame's own time
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        time, then = time_of(frame, stream), time_of(following, stream) if following else None
        seconds = frame.samples / (frame.sample_rate or 1)
        if due is None or ended is None:
            due = ended = time
        elif time is not None and then is not None and abs(then - time - seconds) < _STEP:  # or it is a stray time
            late = time - due
            if not -_STEP < late <= _longest_gap(form):
                due = time
            elif late > _SHORTEST_GAP and time - ended > _JITTER:  # a clock that only drifts leaves no gap
                yield late
                due = time
            ended = time
        if due is not None and ended is not None:
            due, ended = due + seconds, ended + seconds
        yield frame


def time_of(frame: av.AudioFrame, stream: av.AudioStream) -> float | None:
    base = stream.time_base
    return None if frame.pts is None or not base else frame.pts * base.numerator / base.denominator


def _longest_gap(form: str) -> float:
    return _LONGEST_WAIT if form in _FROM_ZERO else _LONGEST_DROPOUT
