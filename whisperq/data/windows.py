"""Cutting long audio at pauses into windows that Whisper can take."""

from collections.abc import Iterable, Iterator

import numpy as np

from whisperq.data.audio import SAMPLE_RATE, WINDOW_SAMPLES, Floats, loudness

_EARLIEST_CUT = 18 * SAMPLE_RATE
_SHORTEST_TAIL = 2 * SAMPLE_RATE  # Whisper invents text for a scrap of audio
_PAUSE_FRAMES = 15  # 300 ms: longer than the closure of a stop consonant


def split_at_pauses(pieces: Iterable[Floats]) -> Iterator[tuple[int, Floats]]:
    """Yields (first sample, audio). The windows are at most 30 s long, and together hold every sample once."""
    start, held, size = 0, [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        while size >= WINDOW_SAMPLES + _SHORTEST_TAIL:
            audio = held[0] if len(held) == 1 else np.concatenate(held)
            cut = _quietest(audio, WINDOW_SAMPLES)
            yield start, audio[:cut]
            start, held, size = start + cut, [audio[cut:]], size - cut
    if size:
        audio = np.concatenate(held)
        if size > WINDOW_SAMPLES:
            cut = _quietest(audio, size - _SHORTEST_TAIL)
            yield start, audio[:cut]
            start, audio = start + cut, audio[cut:]
        yield start, audio


def _quietest(audio: Floats, latest: int) -> int:
    stretch = audio[_EARLIEST_CUT:latest]
    level = loudness(stretch)
    energy = np.convolve(np.square(level), np.ones(_PAUSE_FRAMES), mode="valid")
    frame = len(energy) - 1 - int(np.argmin(energy[::-1]))  # the last of equals, for the fewest windows
    return _EARLIEST_CUT + int((frame + _PAUSE_FRAMES / 2) * len(stretch) / len(level))
