"""A section of a recording: a part whose windows are decoded one after another, apart from any other part's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.speech import best_chance_of_speech
from whisperq.audio.waveform import FRAME, SAMPLE_RATE, Floats
from whisperq.checkpoint import Checkpoint, Vocabulary
from whisperq.data.languages import UNSPACED
from whisperq.decoding.transcript import Decoded, Options, StopReason, Window
from whisperq.decoding.words import Timed, time_words

MARGIN = SAMPLE_RATE // 2  # of quiet, kept beside speech
_NO_VOICE, _NEARLY_SURE = 0.5, 0.95  # Silero's probability; a crowd's murmur reaches 0.9
_NO_SPEECH = 0.5  # Whisper's
_CONFIDENT, _GUESSING = -0.5, -1.5  # mean log probability of the tokens
_PHRASE = 5  # different tokens; "Thank you." has 3
_ECHO = 0.8  # of the tokens, found in the prompt
_SLOWEST_SONG = 0.8  # tokens a second
# The closing lines of the subtitles that Whisper learnt from
_CREDITS = re.compile(
    r"amara\.org|subtit|subtít|sottotit|sous-titr|untertitel|ondertitel|legendas|napisy|altyaz|субтитр|字幕|"
    r"for watching|subscribe|zuschauen|продолжение следует|ご視聴|시청해|구독|订阅|訂閱",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Activity:
    """How sound that is worth decoding is told from the rest."""

    of: Callable[[int, Floats], NDArray[np.bool_]]  # (first sample, audio) -> for each 20 ms
    speech_only: bool  # it is not deceived by other sounds, so all the rest can be left out


@dataclass(frozen=True)
class Attempt:
    start: int  # samples into the recording
    window: Window
    timestamps: bool

    @cached_property
    def voice(self) -> float:
        return best_chance_of_speech(self.window.audio)


@dataclass(frozen=True)
class Passage:
    """Decoded text that is kept."""

    start: int  # samples into the recording
    end: int
    tokens: Sequence[int]
    stop_reason: StopReason = "eos"
    text: str = ""
    logprobs: Sequence[float] = ()
    no_speech: float | None = None
    words: Sequence[Timed] = ()
    language: str = ""
    temperature: float = 0
    window: int = 0  # the first sample of the one that it came from


class Section(ABC):
    attempt: Attempt | None  # the window to decode next; None once there is no more
    whole: tuple[int, Floats]  # (first sample, audio), to begin it again

    def __init__(self, checkpoint: Checkpoint, asked: Options, activity: Activity) -> None:
        self._vocabulary, self._shape = checkpoint.vocabulary, checkpoint.shape
        self._asked, self._activity = asked, activity
        self._active: NDArray[np.bool_] = np.zeros(0, bool)  # from the start of `attempt`
        self.passages: list[Passage] = []
        self.latest: Attempt | None = None  # the one that gave the last of them
        self.retried = 0

    @property
    def settled(self) -> list[Passage]:
        """Those that no later window can take back."""
        return self.passages

    @abstractmethod
    def keep(self, decoded: Decoded) -> None:
        """Takes the result of `attempt`, and moves on."""

    def skip(self) -> None:
        """Moves on, and leaves the window of `attempt` to others."""
        self.attempt = None

    def _add(self, attempt: Attempt, decoded: Decoded, passages: Sequence[Passage]) -> None:
        """`passages` hold the first of the window's tokens, in order. They get their text, scores and words."""
        first, end = 0, attempt.start + len(attempt.window.audio)
        spaced = decoded.language not in UNSPACED or self._asked.task == "translate"
        self.latest = attempt
        for passage in passages:
            own = slice(first, first := first + len(passage.tokens))
            text = self._vocabulary.decode(passage.tokens).rstrip()
            if text and (spaced or text[0].isspace()):  # a fine-tune may have learnt to begin with no space
                text = f" {text.lstrip()}"
            passage = replace(
                passage, text=text, language=decoded.language, temperature=decoded.temperature, window=attempt.start
            )
            passage = replace(passage, logprobs=decoded.logprobs[own], no_speech=decoded.no_speech)
            if self._asked.words:
                room = max(attempt.start, self.passages[-1].end if self.passages else 0), end
                said = passage.start, passage.end
                words = time_words(self._vocabulary, decoded, own, attempt.start, self._active, said, room)
                start, stop = (words[0].start, words[-1].end) if words else (room[0], room[0])
                passage = replace(passage, start=start, end=stop, words=words)
            self.passages.append(passage)


class OneWindow(Section):
    """For a runtime with no timestamp rules, whose recordings are simply cut at pauses."""

    def __init__(self, start: int, audio: Floats, checkpoint: Checkpoint, asked: Options, activity: Activity) -> None:
        super().__init__(checkpoint, asked, activity)
        self.whole, self._active = (start, audio), activity.of(start, audio)
        sounding = np.flatnonzero(self._active) * FRAME
        if activity.speech_only and len(sounding):
            first = max(0, int(sounding[0]) - MARGIN)
            start, audio = start + first, audio[first : sounding[-1] + MARGIN]
            self._active = self._active[first // FRAME :]
        window = Window(audio, asked.language, asked.prompt, checked=asked.checks_language)
        self.attempt = Attempt(start, window, False) if len(sounding) else None

    def keep(self, decoded: Decoded) -> None:
        assert self.attempt
        attempt, self.attempt = self.attempt, None
        end = attempt.start + len(attempt.window.audio)
        self._add(attempt, decoded, [Passage(attempt.start, end, decoded.tokens, decoded.stop_reason)])


def is_invented(attempt: Attempt, decoded: Decoded, vocabulary: Vocabulary) -> bool:
    """For a window in which Silero is never sure of speech.

    Silero can miss a singer, and large and fine-tuned models never predict the no-speech token, so both are asked.
    """
    tokens, text = list(filter(vocabulary.is_text, decoded.tokens)), vocabulary.decode(decoded.tokens)
    if decoded.stop_reason == "repetition_guard" or _CREDITS.search(text) or not any(map(str.isalnum, text)):
        return True
    scores = [
        score for token, score in zip(decoded.tokens, decoded.logprobs, strict=False) if vocabulary.is_text(token)
    ]
    likelihood = fmean(scores or [0])  # a runtime may give no scores
    if likelihood < (_CONFIDENT if (decoded.no_speech or 0) > _NO_SPEECH else _GUESSING):
        return True
    if attempt.voice > _NEARLY_SURE:
        return False
    prompt = attempt.window.prompt
    if min(len(prompt), sum(token in prompt for token in tokens)) >= _ECHO * len(tokens):
        return True
    sparse = len(tokens) < _SLOWEST_SONG * len(attempt.window.audio) / SAMPLE_RATE
    return len(set(tokens)) < _PHRASE or (sparse and attempt.voice < _NO_VOICE)
