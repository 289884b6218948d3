"""Decoding each chosen recording once before the long work, to know what it is and that it can be used."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from whisperq.audio.cautions import Caution, warn
from whisperq.audio.decode import Reading, Span
from whisperq.audio.waveform import FRAME, is_silent, loudness
from whisperq.audio.windows import split_at_pauses
from whisperq.data.clip import ENVELOPE_FRAMES, Entry, Recording
from whisperq.errors import InputError
from whisperq.options import AudioOptions

_LISTED = 20


@dataclass(frozen=True, slots=True)
class Window:
    start: int  # samples
    samples: int
    silent: bool


@dataclass(frozen=True, slots=True)
class Scan:
    """An entry whose audio has been decoded once, from end to end."""

    entry: Entry
    recording: Recording
    windows: tuple[Window, ...]
    span: Span | None = None  # the entry's, or else from where a late track starts
    channel: int | None = None
    track: int | None = None
    cautions: tuple[Caution, ...] = ()

    @property
    def speech_windows(self) -> int:
        return sum(not window.silent for window in self.windows)

    def reading(self) -> Reading:
        return Reading(self.entry.path(), self.span, channel=self.channel, track=self.track)


def name_of(entry: Entry) -> str:
    """Audio from a table sits in a scratch file, whose name tells the user nothing."""
    return entry.name if (path := entry.path()).suffix == ".audio" else str(path)


def scan(entry: Entry, heard: AudioOptions | None = None) -> Scan:
    """The entry's own channel takes precedence over that of `heard`."""
    heard = heard or AudioOptions()
    digest, windows, envelope = hashlib.sha256(), [], np.zeros(0, np.float32)
    path, channel = entry.path(), heard.channel if entry.channel is None else entry.channel
    reading = Reading(path, entry.span, channel=channel, track=heard.track)
    try:
        for start, audio in split_at_pauses(reading):
            digest.update(audio.tobytes())
            windows.append(Window(start, len(audio), is_silent(audio)))
            if start == 0:
                envelope = loudness(audio[: ENVELOPE_FRAMES * FRAME])
    except InputError as error:
        raise InputError(str(error).replace(str(path), name_of(entry))) from error
    if reading.loss:  # its transcript is of the whole
        raise InputError(reading.loss.about(name_of(entry)))
    recording = Recording(digest.hexdigest()[:16], sum(window.samples for window in windows), envelope)
    span = entry.span or (Span(reading.start, None) if reading.start else None)
    return Scan(entry, recording, tuple(windows), span, channel, heard.track, tuple(reading.cautions))


def warn_of(scans: Iterable[Scan]) -> None:
    for found in scans:
        if found.cautions:
            warn(found.cautions, name_of(found.entry), found.entry.path())


@dataclass
class Scanner:
    """Notes each bad recording and goes on, so that one message can name them all."""

    skip_bad: bool
    heard: AudioOptions = field(default_factory=AudioOptions)
    problems: dict[str, str] = field(default_factory=dict)  # by the entry's label

    def scan(self, entry: Entry) -> Scan | None:
        try:
            return scan(entry, self.heard)
        except InputError as error:
            self.problems[entry.label] = str(error)
            return None

    def scan_all(self, entries: Iterable[Entry], wanted: int | None) -> Iterator[Scan]:
        """Lazily. A bad one is replaced by the next or, if it may not be skipped, counts as one of the `wanted`."""
        for count, entry in enumerate(entries, 1):
            if found := self.scan(entry):
                yield found
            if self.problems and not self.skip_bad and count >= (wanted or float("inf")):
                return

    def check(self, source: str, usable: bool) -> None:
        if not self.problems or (self.skip_bad and usable):
            return
        causes = [f"  {problem}" for problem in list(self.problems.values())[:_LISTED]]
        if (more := len(self.problems) - _LISTED) > 0:
            causes.append(f"  and {more:,} more")
        way_out = (
            "Mend the paths or the files" if self.skip_bad else "Mend them, or pass --skip-bad to go on without them"
        )
        opening = f"{len(self.problems):,} recording(s) in {source} cannot be used. {way_out}."
        raise InputError("\n".join([f"{opening} `whisperq inspect` lists all.", *causes]))
