"""Telling sound from silence, hiss and hum, which are steady, and cutting long audio at its pauses."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import FRAME, SAMPLE_RATE, WINDOW_SAMPLES, Floats, loudness

AHEAD = WINDOW_SAMPLES + 2 * SAMPLE_RATE  # a window, and enough after it that no scrap is left alone
_EARLIEST_CUT = 18 * SAMPLE_RATE
_SHORTEST_TAIL = 2 * SAMPLE_RATE  # Whisper invents text for a scrap of audio
_PAUSE_FRAMES = 15  # 300 ms: longer than the closure of a stop consonant
_PAUSE_DEPTH = 10 ** (-20 / 10)  # in power, below the speech around it
# Edges in 50 Hz bins. No band is under 400 Hz wide, since chance alone moves a narrow one by many decibels.
_BANDS = (2, 10, 20, 40, 80, 140)
_SMOOTHING = 9  # frames of 20 ms
_LONGEST_RISE = 81  # frames; speech dips in some band within any 1.6 s
_RISE = 10 ** (7 / 10)  # in power
_FLOOR = 10 ** (-90 / 10)  # the last bit of 16-bit audio
_TAPER = np.hanning(FRAME).astype(np.float32)
_TO_MEAN_POWER = 2 * FRAME / float(np.square(_TAPER).sum())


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


def split_into_sections(buffer: AudioBuffer, windows: int) -> Iterator[tuple[int, Floats]]:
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


def voice_activity(audio: Floats) -> NDArray[np.bool_]:
    """For each 20 ms, whether some band stands above its surroundings. Music and knocks count too."""
    frames = np.pad(audio, (0, -len(audio) % FRAME), mode="reflect").reshape(-1, FRAME)
    spectrum = np.fft.rfft(frames * _TAPER, norm="forward")[:, : _BANDS[-1]]  # a norm keeps NumPy in float32
    power = np.add.reduceat(np.square(spectrum.real) + np.square(spectrum.imag), _BANDS[:-1], axis=1)
    level = _around(np.add, power.T * _TO_MEAN_POWER, _SMOOTHING) / _SMOOTHING + _FLOOR
    # An opening: it follows a step, such as a fan that starts, and passes under anything shorter.
    background = _around(np.maximum, _around(np.minimum, level, _LONGEST_RISE), _LONGEST_RISE)
    return np.asarray((level > _RISE * background).any(axis=0))


def _around(combine: np.ufunc, values: NDArray[Any], span: int) -> NDArray[Any]:
    """Combines each frame with its neighbours, `span` in all, which is a power of 3. `values` is [bands, frames]."""
    values, step = np.pad(values, ((0, 0), (span // 2, span // 2)), mode="reflect"), 1
    while step < span:
        values = combine(combine(values[:, : -2 * step], values[:, step:-step]), values[:, 2 * step :])
        step *= 3
    return values
