"""Keeping each recording once, under however many names a source lists it. Copies add no evidence."""

import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES, Floats
from whisperq.audio.windows import AudioBuffer
from whisperq.data.clip import ENVELOPE_FRAMES, PADDING_SAMPLES, Recording
from whisperq.data.scanning import Scan
from whisperq.errors import InputError

_WORDS = 4  # of 64 bits, in a signature
_CORRELATION = 0.9  # of the envelopes; a copy at 8 kHz has lost the loudness of its hisses
# Envelopes that only just reach it differ in 9 bits of 64 on average, and unrelated ones in 32.
_FIRST_WORD_BITS, _ALL_BITS = 16, 52
_NEAREST = 4  # that are decoded again; in a set of single words, many envelopes are alike
_BLOCK = SAMPLE_RATE // 4  # about a syllable, and long enough to resolve a voice's harmonics
_BINS = slice(75, 850)  # of 4 Hz: the telephone band, which every codec keeps
_LOUD = 0.1  # of the mean block's power; codecs invent what is quieter
_ALIKE = 0.88  # cosine; unrelated white noise has 0.79


class Distinct:
    """Scans of different recordings, in the order of their first appearance."""

    def __init__(self, most: int) -> None:
        self.scans: list[Scan] = []
        self._places: dict[str, int] = {}  # by digest
        self._planes = np.random.default_rng(0).standard_normal((ENVELOPE_FRAMES, 64 * _WORDS), np.float32)
        self._signatures = np.zeros((_WORDS, most), np.uint64)
        self._lengths = np.zeros(most, np.int64)
        self._left_out = 0
        self._copied: set[int] = set()

    def add(self, found: Scan) -> bool:
        """Returns whether it is new. Of copies, the first that has a transcript stays."""
        new = len(self.scans)
        place = self._places[found.recording.digest] = self._place(found)
        if place == new:
            self._signatures[:, new], self._lengths[new] = self._signature(found.recording), found.recording.samples
            self.scans.append(found)
            return True
        self._left_out += 1
        self._copied.add(place)
        kept, text = self.scans[place].entry.text, found.entry.text
        if kept and text and _letters(kept) != _letters(text):
            raise InputError(
                f"{self.scans[place].entry.label} and {found.entry.label} are the same audio, with transcripts that "
                "disagree. Remove the wrong one, or give each its `start` and `end`, or its `channel`."
            )
        if text and not kept:
            self.scans[place] = found
        return False

    def holds(self, found: Scan) -> bool:
        return self._place(found) < len(self.scans)

    @property
    def notes(self) -> tuple[str, ...]:
        """They name no file, since a report may be published."""
        if not self._left_out:
            return ()
        note = (
            f"{self._left_out + len(self._copied):,} clips are copies of {len(self._copied):,} recording(s). "
            f"Each recording is counted once, which leaves out {self._left_out:,}."
        )
        return (note,)

    def _place(self, found: Scan) -> int:
        """Of its copy in `scans`, or else the next free one."""
        known = self._places.get(found.recording.digest)
        if known is not None and not _are_sides(found, self.scans[known]):
            return known
        return next((at for at in self._near(found.recording) if _are_copies(found, self.scans[at])), len(self.scans))

    def _near(self, recording: Recording) -> Iterator[int]:
        """Comparing signatures first makes 100,000 clips a matter of seconds, even if all have one length."""
        signature, table = self._signature(recording), self._signatures[:, : len(self.scans)]
        near = np.flatnonzero(np.bitwise_count(table[0] ^ signature[0]) <= _FIRST_WORD_BITS)
        near = near[np.abs(self._lengths[near] - recording.samples) <= PADDING_SAMPLES]
        bits = np.bitwise_count(table[:, near] ^ signature[:, None]).sum(axis=0)
        near, bits = near[bits <= _ALL_BITS], bits[bits <= _ALL_BITS]
        return map(int, near[np.argsort(bits, kind="stable")[:_NEAREST]])

    def _signature(self, recording: Recording) -> NDArray[np.uint64]:
        """On which side of each random plane the envelope lies."""
        centred = recording.envelope - recording.envelope.mean()
        return np.packbits(centred @ self._planes[: len(centred)] > 0).view(np.uint64)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _are_copies(one: Scan, other: Scan) -> bool:
    """`same_as` knows only the opening's loudness, which two calls that start with one greeting share."""
    if _are_sides(one, other) or not one.recording.same_as(other.recording, _CORRELATION):
        return False
    return sound_alike(one.reading(), other.reading())


def _are_sides(one: Scan, other: Scan) -> bool:
    """Two channels of one file, which each microphone's share of the other voice can make sound alike."""
    return (
        None not in (one.channel, other.channel)
        and one.channel != other.channel
        and one.entry.path() == other.entry.path()
    )


def sound_alike(ours: Iterable[Floats], theirs: Iterable[Floats]) -> bool:
    """Every loud block must match, so a shared greeting, or all but one word, is not enough."""
    buffers, compared = (AudioBuffer(ours), AudioBuffer(theirs)), False
    while samples := min(len(buffer.peek(WINDOW_SAMPLES)) for buffer in buffers):
        one, other = (_spectra(buffer.peek(samples)) for buffer in buffers)
        powers = np.square([one, other]).sum(axis=2)  # [2, blocks]
        loud = (powers > _LOUD * powers.mean(axis=1, keepdims=True)).any(axis=0)
        if ((one * other).sum(axis=1) <= _ALIKE * np.sqrt(powers.prod(axis=0)))[loud].any():
            return False
        compared |= bool(loud.any())
        for buffer in buffers:
            buffer.advance(samples)
    return compared


def _spectra(audio: Floats) -> Floats:
    blocks = np.pad(audio, (0, -len(audio) % _BLOCK)).reshape(-1, _BLOCK)
    return np.abs(np.fft.rfft(blocks)[:, _BINS])
