"""Cutting long audio at pauses into windows that Whisper can take."""

from collections.abc import Iterable, Iterator

import numpy as np

from whisperq.audio.waveform import FRAME, SAMPLE_RATE, WINDOW_SAMPLES, Floats, loudness

AHEAD = WINDOW_SAMPLES + 2 * SAMPLE_RATE  # a window, and enough after it that no scrap is left alone
_EARLIEST_CUT = 18 * SAMPLE_RATE
_SHORTEST_TAIL = 2 * SAMPLE_RATE  # Whisper invents text for a scrap of audio
_PAUSE_FRAMES = 15  # 300 ms: longer than the closure of a stop consonant
_PAUSE_DEPTH = 10 ** (-20 / 10)  # in power, below the speech around it


def split_at_pauses(pieces: Iterable[Floats]) -> Iterator[tuple[int, Floats]]:
    """Yields (first sample, audio). The windows are at most 30 s long, and together hold every sample once."""
    start, held, size = 0, [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        while size >= WINDOW_SAMPLES + _SHORTEST_TAIL:
            audio = held[0] if len(held) == 1 else np.concatenate(held)
            cut = quietest(audio, _EARLIEST_CUT, WINDOW_SAMPLES)
            yield start, audio[:cut]
            start, held, size = start + cut, [audio[cut:]], size - cut
    if size:
        audio = np.concatenate(held)
        if size > WINDOW_SAMPLES:
            cut = quietest(audio, _EARLIEST_CUT, size - _SHORTEST_TAIL)
            yield start, audio[:cut]
            start, audio = start + cut, audio[cut:]
        yield start, audio


def quietest(audio: Floats, earliest: int, latest: int) -> int:
    """The middle of the quietest 300 ms, or less in a short stretch. The last of equals, for the fewest windows."""
    span = max(1, min(_PAUSE_FRAMES, (latest - earliest) // FRAME // 4))
    energy = _energy(audio[earliest:latest], span)
    return min(latest, earliest + (len(energy) - 1 - int(np.argmin(energy[::-1]))) * FRAME + span * FRAME // 2)


def last_pause(audio: Floats, reach: int = WINDOW_SAMPLES) -> tuple[int, bool]:
    """Where a window of at most `reach` ends: (its last pause, True), or else (its quietest point, False)"""
    latest = min(reach, max(len(audio) - _SHORTEST_TAIL, len(audio) * 2 // 3))
    earliest = latest * 2 // 3
    energy = _energy(audio[earliest:latest], _PAUSE_FRAMES)
    pauses = np.flatnonzero(energy <= _PAUSE_DEPTH * np.quantile(_energy(audio[:latest], _PAUSE_FRAMES), 0.75))
    if not len(pauses):
        return quietest(audio, earliest, latest), False
    last = np.split(pauses, np.flatnonzero(np.diff(pauses) > 1) + 1)[-1]
    return min(latest, earliest + (int(last[len(last) // 2]) * 2 + _PAUSE_FRAMES) * FRAME // 2), True


def _energy(audio: Floats, frames: int) -> Floats:
    return np.convolve(np.square(loudness(audio)), np.ones(frames, np.float32), mode="valid")


class AudioBuffer:
    """A stream of audio that can be looked into, and holds only what has been looked at."""

    def __init__(self, pieces: Iterable[Floats], position: int = 0) -> None:
        self._pieces = iter(pieces)
        self._held: Floats = np.zeros(0, np.float32)
        self.position = position  # samples

    def peek(self, samples: int) -> Floats:
        """Fewer only at the end."""
        parts, size = [self._held] if len(self._held) else [], len(self._held)
        while size < samples and (piece := next(self._pieces, None)) is not None:
            parts.append(piece)
            size += len(piece)
        if parts:
            self._held = np.concatenate(parts) if parts[1:] else parts[0]
        return self._held[:samples]

    def advance(self, samples: int) -> None:
        """Over samples that `peek` has shown."""
        self._held = self._held[samples:]
        self.position += samples

    def rest(self) -> Iterator[Floats]:
        """All that is left, after which the buffer is of no more use."""
        yield self._held
        yield from self._pieces


def sections(buffer: AudioBuffer, windows: int) -> Iterator[tuple[int, Floats]]:
    """Yields (first sample, audio) of about so many windows each. One that would end within speech goes on."""
    while len(buffer.peek(1)):
        end = 0
        for count in range(1, 2 * windows + 1):
            if len(ahead := buffer.peek(end + AHEAD)[end:]) <= WINDOW_SAMPLES:
                end += len(ahead)
                break
            size, is_pause = last_pause(ahead)
            end += size
            if is_pause and count >= windows:
                break
        yield buffer.position, buffer.peek(end)
        buffer.advance(end)
