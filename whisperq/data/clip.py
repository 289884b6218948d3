"""What a source lists (entries), and what is taken from it (clips)."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from whisperq.audio.decode import Reading, Span
from whisperq.audio.degrade import through_phone, with_noise
from whisperq.audio.waveform import FRAME, SAMPLE_RATE, Floats

ENVELOPE_FRAMES = 10 * SAMPLE_RATE // FRAME
PADDING_SAMPLES = SAMPLE_RATE // 10  # codecs pad by less than this


@dataclass(slots=True)  # not frozen, which would triple the time to list a million
class Entry:
    """One recording as its source lists it. Its audio has not been read."""

    name: str
    audio: Path | Callable[[], Path]  # a function where it has to be looked for, or sits inside a table
    text: str | None = None  # None: not transcribed. Empty: nothing is said.
    language: str | None = None
    speaker: str | None = None
    span: Span | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # those of --by, named as typed
    channel: int | None = None  # from 0, where its source names one

    @property
    def label(self) -> str:
        """Tells the parts and the channels of one file apart."""
        label = f"{self.name}@{self.span.start:g}s" if self.span else self.name
        return label if self.channel is None else f"{label}:ch{self.channel}"

    def path(self) -> Path:
        return self.audio if isinstance(self.audio, Path) else self.audio()


@dataclass(frozen=True)
class Source:
    name: str
    entries: list[Entry]
    origin: str  # equal for two spellings of one source
    kind: str  # what was read, in words
    listed: int  # more than the entries, where only some were kept
    synthetic: bool = False
    hub_id: str | None = None  # NAME[:CONFIG[:SPLIT]]
    typed: Mapping[str, str | None] = field(default_factory=dict)  # a sheet's transcripts, by `clip_key`


@dataclass(frozen=True, slots=True)
class Recording:
    """What tells two recordings apart, whatever their files are called."""

    digest: str  # of the decoded samples
    samples: int
    envelope: Floats = field(compare=False, repr=False)  # loudness of the opening seconds

    def same_as(self, other: "Recording", correlation: float = 0.98) -> bool:
        """True for a copy, also one that was encoded again."""
        if self.digest == other.digest:
            return True
        if abs(self.samples - other.samples) > PADDING_SAMPLES:
            return False
        length = min(len(self.envelope), len(other.envelope))
        ours, theirs = self.envelope[:length], other.envelope[:length]
        if length < 50 or not (ours.std() and theirs.std()):
            return False
        return bool(np.corrcoef(ours, theirs)[0, 1] > correlation)


@dataclass(frozen=True, slots=True)
class Condition:
    """Added noise or, where there is none, a telephone line."""

    name: str  # as typed
    digest: str  # of what it does, wherever the noise's file is
    noise: Floats | None = field(default=None, compare=False, repr=False)  # at unit power
    decibels: float = 0

    def apply(self, audio: Floats, seed: int) -> Floats:
        if self.noise is None:
            return through_phone(audio)
        content = int.from_bytes(hashlib.sha256(audio.tobytes()).digest()[:8], "big")
        return with_noise(audio, self.noise, self.decibels, np.random.default_rng([seed, content]))


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or one window of it, that is known to decode."""

    id: str
    path: Path  # the audio file, or a `.npy` file for a window
    samples: int
    text: str | None
    language: str | None
    speaker: str | None
    recording: Recording
    silent: bool
    span: Span | None = None
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)  # those of --by, named as typed
    condition: Condition | None = None
    seed: int = 0  # of the condition
    cut_from: tuple[Path, Span] | None = None  # a window's place in its audio file
    from_sheet: bool = False  # the text was typed into a sheet, so an empty one is meant
    channel: int | None = None  # of its audio file; None: all, mixed
    track: int | None = None  # None: the main one

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE

    @property
    def is_window(self) -> bool:
        return self.path.suffix == ".npy"

    @property
    def is_whole_file(self) -> bool:
        """Whether decoding the file at `path` gives `audio()`."""
        return not (self.span or self.is_window or self.condition) and self.channel is None and self.track is None

    def audio(self) -> Floats:
        reading = Reading(self.path, self.span, channel=self.channel, track=self.track)
        audio = np.load(self.path) if self.is_window else reading.whole()
        return self.condition.apply(audio, self.seed) if self.condition else audio


@dataclass(frozen=True)
class ClipSet:
    source: str
    clips: tuple[Clip, ...]
    synthetic: bool = False
    hub_id: str | None = None
    notes: tuple[str, ...] = ()  # what a reader of the results should know about this data
    skipped: int = 0  # recordings that could not be used
    more: bool = False  # the source has further clips, which --limit left out
    drawn: tuple[str, ...] = ()  # the ids of whole recordings, in an order of which a smaller draw is the front

    @property
    def seconds(self) -> float:
        return sum(clip.seconds for clip in self.clips)

    @property
    def fingerprint(self) -> str:
        """Changes with the audio, the transcripts and the languages, and not with where the files are."""
        facts = [(clip.id, clip.recording.digest, clip.samples, clip.text, clip.language) for clip in self.clips]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
