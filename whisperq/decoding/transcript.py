"""What decoding takes and gives."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from whisperq.audio.waveform import Floats
from whisperq.decoding.subtitles import Cue, readable, to_srt, to_vtt

StopReason = Literal["eos", "max_tokens", "repetition_guard", "timeout", "cut_short"]  # the last is of a file
RUNAWAYS = ("max_tokens", "repetition_guard")
SETUP = "setup"  # a stage that happens once for each shape, such as recording a CUDA graph


@dataclass(frozen=True)
class Window:
    """At most 30 s of audio."""

    audio: Floats
    language: str | None  # None: detect it
    prompt: tuple[int, ...] = ()  # what comes before the start token; of one length throughout a batch
    checked: bool = False  # it is written in `language`, and its own is detected as well

    @property
    def detects(self) -> bool:
        return self.checked or not self.language

    def language_given(self, detected: tuple[str, float] | None) -> str:
        """The one to write in."""
        language = self.language or (detected and detected[0])
        assert language
        return language


@dataclass(frozen=True)
class Options:
    """`DecodingOptions`, resolved for one model. Windows whose options are equal can share a batch."""

    timestamps: bool = False
    max_tokens: int | None = None  # for each window; None: as many as the decoder has positions for
    deadline: float = float("inf")  # on time.perf_counter's clock
    task: str = "transcribe"
    temperature: float = 0  # above 0, tokens are sampled
    languages: tuple[str, ...] = ()  # the codes that detection may choose from; none: all
    words: bool = False  # fill `Decoded.times` and `logprobs`
    scores: bool = False  # fill `Decoded.no_speech` and `logprobs`
    cancelled: Callable[[], bool] | None = None  # once it is true, nobody wants the batch; it ends as at the deadline
    # For the whole recording. An engine finds these in each `Window`, or has no need of them.
    language: str | None = field(default=None, compare=False)  # None: detect it
    prompt: tuple[int, ...] = field(default=(), compare=False)
    timed: bool = field(default=True, compare=False)  # the runtime has timestamp rules
    context: bool = field(default=True, compare=False)  # a window is shown the text before it
    one_language: bool = field(default=False, compare=False)  # the first that is detected stays
    fallback: tuple[float, ...] = field(default=(), compare=False)  # temperatures for a window that loops or guesses

    @property
    def checks_language(self) -> bool:
        return not (self.language or self.one_language)


@dataclass(frozen=True)
class Drafting:
    """What a draft model did. The end token counts as a token."""

    proposed: int = 0
    accepted: int = 0
    target_calls: int = 0
    tokens: int = 0
    near_ties: tuple[int, ...] = ()  # places in `Transcript.choices` where the target's pick barely led

    def __add__(self, later: "Drafting") -> "Drafting":
        return Drafting(
            self.proposed + later.proposed,
            self.accepted + later.accepted,
            self.target_calls + later.target_calls,
            self.tokens + later.tokens,
            (*self.near_ties, *(self.tokens + place for place in later.near_ties)),
        )


@dataclass(frozen=True)
class Decoded:
    """The result for one window."""

    tokens: tuple[int, ...]  # without the prefix and the end token
    language: str
    stop_reason: StopReason
    unfolded_again: bool = False  # the folded or merged attempt ran away or was empty
    drafting: Drafting | None = None
    logprobs: tuple[float, ...] = ()  # of each token
    no_speech: float | None = None  # the model's probability that the window has none
    times: tuple[tuple[float, float], ...] = ()  # each token's start and end, in seconds into the window
    detected: tuple[str, float] | None = None  # the likeliest language and its probability, where the window `detects`
    chances: Mapping[str, float] = field(default_factory=dict, compare=False)  # of every language, where it is known
    temperature: float = field(default=0, compare=False)

    def choices(self, end: int) -> tuple[int, ...]:
        return (*self.tokens, end) if self.stop_reason == "eos" else self.tokens


@dataclass(frozen=True)
class Word:
    start: float  # seconds
    end: float
    word: str  # with its punctuation, and the space before it where the script has one
    probability: float | None  # the mean of its tokens', if the runtime gives them


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    text: str  # with the space before it, where the script has one
    tokens: tuple[int, ...] = field(default=(), repr=False, compare=False)
    avg_logprob: float | None = field(default=None, repr=False, compare=False)  # of its tokens
    no_speech: float | None = field(default=None, repr=False, compare=False)  # the model's probability, for its window
    words: tuple[Word, ...] = field(default=(), repr=False, compare=False)
    language: str | None = field(default=None, repr=False, compare=False)
    temperature: float = field(default=0, repr=False, compare=False)
    channel: int | None = None  # with `channel="each"`

    @property
    def no_speech_prob(self) -> float | None:
        """`no_speech`, under the name that OpenAI's API and faster-whisper give it."""
        return self.no_speech


@dataclass(frozen=True)
class Transcript:
    file: str | None
    text: str
    language: str | None  # the one spoken longest; None where none was given, and there was no speech
    segments: tuple[Segment, ...]
    tokens: tuple[int, ...]
    stop_reason: StopReason  # of the first window that did not end by itself
    elapsed_s: float  # of the whole batch, where there was one
    stages_s: dict[str, float]  # features, encoder and decoder, as far as the runtime tells them apart
    windows: int
    unfolded_windows: int  # decoded a second time, neither folded nor merged
    retried_windows: int = 0  # looped, and were decoded again in shorter pieces
    drafting: Drafting | None = None
    choices: tuple[int, ...] = field(default=(), repr=False)  # every token picked, also in text that was heard again
    words: tuple[Word, ...] | None = None  # with `word_timestamps`
    duration_s: float = 0  # of the recording, as far as it was read
    language_probability: float | None = None  # in the first window with words, where the language was detected

    @property
    def generated_tokens(self) -> int:
        return len(self.tokens)

    def to_json(self) -> dict[str, Any]:
        words = [
            vars(each) | {"probability": each.probability and round(each.probability, 4)} for each in self.words or ()
        ]
        return {
            "file": self.file,
            "text": self.text,
            "language": self.language,
            "segments": [
                {"start": each.start, "end": each.end, "text": each.text}
                | ({} if each.channel is None else {"channel": each.channel})
                for each in self.segments
            ],
            **({} if self.words is None else {"words": words}),
            "generated_tokens": self.generated_tokens,
            "stop_reason": self.stop_reason,
            "elapsed_s": round(self.elapsed_s, 4),
        }

    def to_srt(self) -> str:
        return to_srt(*self._cues())

    def to_vtt(self) -> str:
        return to_vtt(*self._cues())

    def _cues(self) -> Iterator[list[Cue]]:
        """Of each channel."""
        for channel in dict.fromkeys(segment.channel for segment in self.segments):
            own = [segment for segment in self.segments if segment.channel == channel]
            if self.words is None:
                yield [(segment.start, segment.end, segment.text) for segment in own]
            else:
                yield readable([(word.start, word.end, word.word) for word in segment.words] for segment in own)


class Stopwatch:
    """Seconds spent in each stage."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.excluded = 0.0  # time that belongs to whisperq's plumbing, and not to the runtime

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started
