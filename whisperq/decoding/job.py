"""One recording on its way through the decoder, and the transcript that comes of it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from whisperq.audio.cautions import warn
from whisperq.audio.level import in_usual_range
from whisperq.audio.vad import voice_activity
from whisperq.audio.waveform import SAMPLE_RATE, Floats, as_waveform
from whisperq.audio.windows import split_at_pauses
from whisperq.checkpoint import Checkpoint
from whisperq.data.languages import UNSPACED
from whisperq.decoding.transcript import Decoded, Drafting, Options, Segment, StopReason, Transcript, Window
from whisperq.errors import InputError
from whisperq.options import PathLike

Audio = PathLike | Floats


def seconds_of(audio: Audio) -> float:
    """Roughly, and without decoding."""
    if not isinstance(audio, str | os.PathLike):
        return len(audio) / SAMPLE_RATE
    from whisperq.audio.decode import stated_seconds

    return stated_seconds(Path(audio))


@dataclass(frozen=True)
class Request:
    options: Options
    prompt: tuple[int, ...]
    bare_clips: bool
    channel: int | None = None
    track: int | None = None


@dataclass(frozen=True)
class Attempt:
    start: int  # samples into the recording
    window: Window
    timestamps: bool

    @property
    def form(self) -> tuple[bool, int]:
        """Equal for windows that can share a batch, since their prefixes have one length."""
        return self.timestamps, len(self.window.prompt)


@dataclass(frozen=True)
class Passage:
    """Decoded text that is kept."""

    start: int  # samples into the recording
    end: int
    tokens: Sequence[int]
    stop_reason: StopReason = "eos"


class Job(ABC):
    def __init__(self, audio: Audio, language: str | None, checkpoint: Checkpoint, asked: Request) -> None:
        self._file = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        self._vocabulary, self._shape = checkpoint.vocabulary, checkpoint.shape
        self._language = self._vocabulary.language(language)
        self._asked = asked
        self._bare = asked.bare_clips
        self._passages: list[Passage] = []
        self._decoded: list[Decoded] = []  # also those that were not kept
        self._retried = 0
        self.error: InputError | None = None
        self._lead = 0.0  # seconds before a file's audio starts, which the model is spared
        self._open(self._pieces_of_file(Path(audio)) if isinstance(audio, str | os.PathLike) else self._piece_of(audio))

    def _pieces_of_file(self, path: Path) -> Iterator[Floats]:
        from whisperq.audio.decode import Reading  # a process that is only given arrays needs no PyAV

        reading = Reading(path, channel=self._asked.channel, track=self._asked.track)
        for piece in reading:
            self._lead = reading.start
            yield piece
        warn(reading.cautions, path, path)

    def _piece_of(self, array: Floats) -> Iterator[Floats]:
        for flag, number in (("channel", self._asked.channel), ("track", self._asked.track)):
            if number:
                raise InputError(f"An audio array has no {flag} {number}. Give a file, or drop --{flag}.")
        # A bare clip was scaled with its whole file, and may be a quiet part of it.
        yield as_waveform(array) if self._asked.bare_clips else in_usual_range(as_waveform(array))

    @abstractmethod
    def _open(self, pieces: Iterable[Floats]) -> None: ...

    @abstractmethod
    def _next(self, room: int) -> list[Attempt]: ...

    @abstractmethod
    def _keep(self, attempt: Attempt, decoded: Decoded) -> None: ...

    def attempts(self, room: int) -> list[Attempt]:
        """What can be decoded now, up to `room`. Nothing means that the job is over."""
        if self._decoded and self._decoded[-1].stop_reason == "timeout":
            return []
        try:
            return self._next(room)
        except InputError as error:
            self.error = error
            return []

    def add(self, attempt: Attempt, decoded: Decoded) -> None:
        self._decoded.append(decoded)
        # Music and knocks come back with no words, and with any language.
        if self._language is None and any(map(str.isalpha, self._vocabulary.decode(decoded.tokens))):
            self._language = decoded.language
        self._keep(attempt, decoded)

    def transcript(self, elapsed_s: float, stages_s: dict[str, float]) -> Transcript:
        language = self._language or next((decoded.language for decoded in self._decoded), None)
        decode = self._vocabulary.decode
        texts = [(passage, text) for passage in self._passages if (text := decode(passage.tokens).strip())]
        reasons = [passage.stop_reason for passage in self._passages if passage.stop_reason != "eos"]
        drafted = [decoded.drafting for decoded in self._decoded if decoded.drafting]
        space = "" if language in UNSPACED and self._asked.options.task != "translate" else " "
        return Transcript(
            file=self._file,
            text=space.join(text for _, text in texts),
            language=language,
            segments=tuple(Segment(self._time(part.start), self._time(part.end), text) for part, text in texts),
            tokens=tuple(token for passage in self._passages for token in passage.tokens),
            stop_reason="timeout" if "timeout" in reasons else next(iter(reasons), "eos"),
            elapsed_s=elapsed_s,
            stages_s=stages_s,
            windows=len(self._decoded),
            unfolded_windows=sum(decoded.unfolded_again for decoded in self._decoded),
            retried_windows=self._retried,
            drafting=sum(drafted, Drafting()) if drafted else None,
            choices=tuple(token for decoded in self._decoded for token in decoded.choices(self._vocabulary.end)),
        )

    def _time(self, samples: int) -> float:
        return round(self._lead + samples / SAMPLE_RATE, 2)


class CutJob(Job):
    """For a runtime with no timestamp rules. Its windows are cut at pauses, so none waits for another."""

    def _open(self, pieces: Iterable[Floats]) -> None:
        self._windows = (pair for pair in split_at_pauses(pieces) if self._bare or voice_activity(pair[1]).any())

    def _next(self, room: int) -> list[Attempt]:
        wanted = range(room if self._language else 1)  # the others wait for the language that the first one finds
        windows = zip(wanted, self._windows, strict=False)
        prompt = self._asked.prompt
        return [Attempt(start, Window(audio, self._language, prompt), False) for _, (start, audio) in windows]

    def _keep(self, attempt: Attempt, decoded: Decoded) -> None:
        end = attempt.start + len(attempt.window.audio)
        self._passages.append(Passage(attempt.start, end, decoded.tokens, decoded.stop_reason))
