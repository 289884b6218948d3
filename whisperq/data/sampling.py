"""Taking a seeded sample of clips from a source, spread across speakers and recordings."""

import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import TypeVar

import numpy as np

from whisperq.data.audio import SAMPLE_RATE, is_silent, loudness
from whisperq.data.clip import Clip, Entry, Recording
from whisperq.data.files import stream_audio
from whisperq.data.windows import split_at_pauses
from whisperq.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Window:
    start: int  # samples
    samples: int
    silent: bool


@dataclass(frozen=True)
class Scan:
    """An entry whose audio has been decoded once, from end to end."""

    entry: Entry
    recording: Recording
    windows: tuple[Window, ...]


def scan(entry: Entry) -> Scan:
    digest, windows, envelope = hashlib.sha256(), [], np.zeros(0, np.float32)
    path = entry.path()
    try:
        for start, audio in split_at_pauses(stream_audio(path)):
            digest.update(audio.tobytes())
            windows.append(Window(start, len(audio), is_silent(audio)))
            if start == 0:
                envelope = loudness(audio[: 10 * SAMPLE_RATE])
    except InputError as error:
        # Audio from a table sits in a scratch file, whose name tells the user nothing.
        raise InputError(
            str(error).replace(str(path), entry.name) if path.suffix == ".audio" else str(error)
        ) from error
    samples = sum(window.samples for window in windows)
    return Scan(entry, Recording(digest.hexdigest()[:16], samples, envelope), tuple(windows))


def scan_all(entries: Iterable[Entry]) -> Iterator[Scan]:
    """Scans lazily. On a bad file it checks those that follow, so that one message names several."""
    remaining = iter(entries)
    for entry in remaining:
        try:
            yield scan(entry)
        except InputError as error:
            others = [other.name for other in islice(remaining, 500) if not _decodes(other)]
            also = f" Also unreadable ({len(others)}): {', '.join(others[:10])}." if others else ""
            raise InputError(f"{error}{also}") from error


def _decodes(entry: Entry) -> bool:
    try:
        next(stream_audio(entry.path()))
    except InputError:
        return False
    return True


def across_speakers(entries: Sequence[Entry], seed: int) -> list[Entry]:
    """A seeded order in which every speaker appears once before any appears twice."""
    by_name = sorted(entries, key=lambda entry: entry.name)
    return _spread(by_name, lambda entry: entry.speaker or f"file {entry.name}", seed)


def take_clips(scans: Sequence[Scan], count: int | None, seed: int, scratch: Path, *, calibrating: bool) -> list[Clip]:
    """Long recordings become windows, except that evaluation keeps one whole to score it against its transcript.

    Calibration leaves out silence, which has nothing to teach.
    """
    pieces: list[tuple[Scan, Window | None]] = []
    for found in scans:
        whole = len(found.windows) == 1 or (found.entry.text is not None and not calibrating)
        windows = [window for window in found.windows if not (calibrating and window.silent)]
        pieces += [(found, None)] if whole and windows else [(found, window) for window in windows]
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
    whole = Clip(
        entry.name, entry.path(), recording.samples, entry.text, entry.language, entry.speaker, recording, silent
    )
    wanted = {window.start: window for window in windows if window}
    if not wanted:
        yield whole
        return
    for start, audio in split_at_pauses(stream_audio(entry.path())):
        if window := wanted.get(start):
            path = scratch / f"{recording.digest}-{start}.npy"
            np.save(path, audio)
            span = f"{start / SAMPLE_RATE:.2f}-{(start + len(audio)) / SAMPLE_RATE:.2f}s"
            yield replace(
                whole, id=f"{entry.name}#{span}", path=path, samples=len(audio), text=None, silent=window.silent
            )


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
    groups: dict[str, list[T]] = defaultdict(list)
    for item in shuffled:
        groups[group_of(item)].append(item)
    return [item for turn in zip_longest(*groups.values()) for item in turn if item is not None]
