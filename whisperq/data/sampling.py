"""Taking a seeded sample of clips from a source, spread across speakers and recordings."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from whisperq.audio.decode import Span
from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.audio.windows import split_at_pauses
from whisperq.data.clip import Clip, Entry
from whisperq.data.scanning import Scan, Window
from whisperq.errors import InputError
from whisperq.system.limits import SCORED_HOURS

T = TypeVar("T")


def across_speakers(entries: Sequence[Entry], seed: int) -> list[Entry]:
    """A seeded order in which every speaker appears once before any appears twice."""
    by_name = sorted(entries, key=lambda entry: entry.label)
    return _spread(by_name, lambda entry: entry.speaker or f"file {entry.name}", seed)


def pieces_of(scans: Sequence[Scan], *, calibrating: bool) -> list[tuple[Scan, Window | None]]:
    """Long recordings become windows, except that evaluation keeps one whole to score it against its transcript.

    Calibration leaves out silence, which has nothing to teach.
    """
    pieces: list[tuple[Scan, Window | None]] = []
    for found in scans:
        whole = len(found.windows) == 1 or (found.entry.text is not None and not calibrating)
        windows = [window for window in found.windows if not (calibrating and window.silent)]
        pieces += [(found, None)] if whole and windows else [(found, window) for window in windows]
    return pieces


def clips_across_speakers(clips: Sequence[Clip], seed: int) -> list[Clip]:
    """The same order for clips, so that any number from the front is a fair sample."""
    return _spread(clips, lambda clip: clip.speaker or clip.recording.digest, seed)


def take_clips(scans: Sequence[Scan], count: int | None, seed: int, scratch: Path, *, calibrating: bool) -> list[Clip]:
    pieces = pieces_of(scans, calibrating=calibrating)
    if count is not None and count < len(pieces):
        pieces = _spread(pieces, lambda piece: piece[0].entry.name, seed)[:count]

    chosen: dict[int, list[Window | None]] = defaultdict(list)
    for found, window in pieces:
        chosen[id(found)].append(window)
    clips = [clip for found in scans if id(found) in chosen for clip in _clips_of(found, chosen[id(found)], scratch)]
    return _with_unique_ids(clips)


def _clips_of(found: Scan, windows: list[Window | None], scratch: Path) -> Iterator[Clip]:
    entry, recording = found.entry, found.recording
    silent = all(window.silent for window in found.windows)
    told = entry.text, entry.language, entry.speaker
    whole = Clip(entry.label, entry.path(), recording.samples, *told, recording, silent, found.span, entry.columns)
    whole = replace(whole, channel=found.channel, track=found.track)
    wanted = {window.start: window for window in windows if window}
    if not wanted:
        if whole.seconds > SCORED_HOURS * 3600:
            raise InputError(
                f"{whole.path} is scored whole, and is over the limit of {SCORED_HOURS} hours. Cut it into parts."
            )
        yield whole
        return
    for start, audio in split_at_pauses(found.reading()):
        if window := wanted.get(start):
            path = scratch / f"{recording.digest}-{start}.npy"
            np.save(path, audio)
            span = f"{start / SAMPLE_RATE:.2f}-{(start + len(audio)) / SAMPLE_RATE:.2f}s"
            part = replace(whole, id=f"{entry.label}#{span}", path=path, samples=len(audio), silent=window.silent)
            place = Span((found.span.start if found.span else 0) + start / SAMPLE_RATE, part.seconds)
            yield replace(part, text=None, span=None, cut_from=(whole.path, place))


def _with_unique_ids(clips: list[Clip]) -> list[Clip]:
    seen: Counter[str] = Counter()
    unique = []
    for clip in clips:
        seen[clip.id] += 1
        unique.append(clip if seen[clip.id] == 1 else replace(clip, id=f"{clip.id} ({seen[clip.id]})"))
    return unique


def _spread(items: Sequence[T], group_of: Callable[[T], str], seed: int) -> list[T]:
    shuffled = list(items)
    random.Random(seed).shuffle(shuffled)
    turns: Counter[str] = Counter()
    order: dict[str, int] = {}

    def place(item: T) -> tuple[int, int]:
        turns[group := group_of(item)] += 1
        return turns[group], order.setdefault(group, len(order))

    return sorted(shuffled, key=place)
