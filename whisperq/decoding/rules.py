"""Which token comes next, and when to stop."""

import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Vocabulary
from whisperq.decoding.transcript import Decoded, Options, StopReason, Window

# A loop is a phrase said this many times in a row, over at least this many tokens. "No, no, no, no" is speech.
_LOOP_REPEATS = 4
_LOOP_TOKENS = 32

_LATEST_FIRST_TIMESTAMP = 50  # one second
_COLDEST = 1e-6  # a temperature that float32 can still divide by

# A lead, in nats, that a change in the order of a sum can overturn once activations are rounded to 8 bits
NEAR_TIE = 0.25


class Rules:
    """Decoding as the checkpoint's generation config asks for it, with a guard against loops."""

    def __init__(self, vocabulary: Vocabulary, text_positions: int, options: Options, window: Window) -> None:
        """`window` is any of the batch."""
        self._vocabulary = vocabulary
        self._options = options
        self._suppress = np.array(vocabulary.suppress, np.int64)
        self._suppress_first = np.array(vocabulary.suppress_first, np.int64)
        room = text_positions - len(self.prefix(window, next(iter(vocabulary.languages), "en")))
        self.max_tokens = min(options.max_tokens or room, room)
        self.temperature = max(options.temperature, _COLDEST)  # for sampling

    def prefix(self, window: Window, language: str) -> list[int]:
        options = self._options
        return [*window.prompt, *self._vocabulary.prefix(language, options.timestamps, options.task)]

    def pick(self, logits: Floats, tokens: Sequence[int]) -> int:
        """The token that follows `tokens`. Overwrites `logits`."""
        self.mask(logits, tokens)
        return int(logits.argmax())

    def draw(self, logits: Floats, tokens: Sequence[int], seed: int) -> int:
        """As `pick`, at the temperature. The chance is fixed by the seed and the place, whatever was drawn before."""
        self.mask(logits, tokens)
        sums = np.exp((logits - logits.max()) / self.temperature).cumsum(dtype=np.float64)
        chance = 1 - np.random.default_rng([seed, len(tokens)]).random()  # above 0, so no masked token is drawn
        return int(sums.searchsorted(chance * sums[-1]))

    def pick_with_lead(self, logits: Floats, tokens: Sequence[int]) -> tuple[int, float]:
        """Also returns by how many nats the pick won."""
        lead = self.mask(logits, tokens)
        token = int(logits.argmax())
        best, logits[token] = logits[token], -np.inf
        second, logits[token] = logits.max(), best
        return token, min(lead, float(best - second))

    def append(self, tokens: list[int], token: int) -> StopReason | None:
        """Returns why the sequence ends with this token, if it does."""
        if token == self._vocabulary.end:
            return "eos"
        tokens.append(token)
        return self.stop_reason(tokens)

    def stop_reason(self, tokens: Sequence[int]) -> StopReason | None:
        """Why a sequence that has not ended by itself must stop here."""
        if self._options.timestamps:  # the times move on while the words loop
            in_text = bool(tokens) and not self._vocabulary.is_timestamp(tokens[-1])
            looping = in_text and loops([token for token in tokens if not self._vocabulary.is_timestamp(token)])
        else:
            looping = loops(tokens)
        if looping:
            return "repetition_guard"
        if len(tokens) >= self.max_tokens:
            return "max_tokens"
        return "timeout" if time.perf_counter() > self._options.deadline or is_cancelled(self._options) else None

    def ending(self, tokens: Sequence[int], checked: int) -> tuple[tuple[int, ...], StopReason] | None:
        """For a loop that writes ahead of its checks: where the sequence ended, if it did after `checked` tokens."""
        for length in range(checked + 1, len(tokens) + 1):
            if tokens[length - 1] == self._vocabulary.end:
                return tuple(tokens[: length - 1]), "eos"
            if reason := self.stop_reason(tokens[:length]):
                return tuple(tokens[:length]), reason
        return None

    def review(self, tokens: Sequence[int], language: str, limit: int) -> Decoded:
        """What another program's loop wrote, up to its own `limit`, cut where ours would have stopped."""
        kept, reason = self.ending(tokens, 0) or (tuple(tokens), "max_tokens" if len(tokens) >= limit else "eos")
        return Decoded(kept, language, reason)

    def mask(self, logits: Floats, tokens: Sequence[int]) -> float:
        """Rules tokens out, in place. Returns the lead in the choice between text and a timestamp, if there is one."""
        logits[self._suppress] = -np.inf
        if not tokens:
            logits[self._suppress_first] = -np.inf
        return self._apply_timestamp_rules(logits, tokens) if self._options.timestamps else np.inf

    def _apply_timestamp_rules(self, logits: Floats, tokens: Sequence[int]) -> float:
        """Timestamps open the text, come in pairs (an end, then a start), and never go back."""
        vocabulary = self._vocabulary
        zero, added = vocabulary.timestamps.start, vocabulary.added.start
        times, others = logits[zero:added], (logits[:zero], logits[added:])
        logits[vocabulary.no_timestamps] = -np.inf
        if not tokens:
            latest = vocabulary.generation_config.get("max_initial_timestamp_index", _LATEST_FIRST_TIMESTAMP)
            logits[:zero] = logits[added:] = -np.inf
            if latest is not None:
                times[latest + 1 :] = -np.inf
            return np.inf

        after_time = vocabulary.is_timestamp(tokens[-1])
        segment_ended = after_time and len(tokens) > 1 and not vocabulary.is_timestamp(tokens[-2])
        if segment_ended:
            logits[: vocabulary.end] = logits[added:] = -np.inf
        elif after_time:
            times[:] = -np.inf
        previous = next(filter(vocabulary.is_timestamp, reversed(tokens)), zero)
        logits[zero : previous + (0 if segment_ended else 1)] = -np.inf
        peak = float(times.max())
        if peak == -np.inf:
            return np.inf
        rival = max(float(part.max(initial=-np.inf)) for part in others)
        lead = peak + float(np.log(np.exp(times - peak).sum())) - rival
        if lead > 0:
            logits[:zero] = logits[added:] = -np.inf
        return abs(lead)


def is_cancelled(options: Options) -> bool:
    return options.cancelled is not None and options.cancelled()


def seed_of(window: Window) -> int:
    """From its own audio, so that a sampled text does not depend on the rest of the batch."""
    return zlib.crc32(window.audio.tobytes())


def language_tokens(vocabulary: Vocabulary, options: Options) -> dict[int, str]:
    """The languages that may be detected."""
    return {vocabulary.languages[code]: code for code in options.languages or vocabulary.languages}


def language_chances(vocabulary: Vocabulary, options: Options, logits: Floats) -> dict[str, float]:
    """Of those that may be detected. From the logits that follow the start token."""
    tokens, codes = zip(*language_tokens(vocabulary, options).items(), strict=True)
    own = logits[list(tokens)]
    return dict(zip(codes, np.exp(own - log_total(own)).tolist(), strict=True))


def likeliest_among(chances: Mapping[str, float]) -> tuple[str, float]:
    """The language, with its share of these probabilities."""
    language = max(chances, key=chances.__getitem__)
    return language, chances[language] / (sum(chances.values()) or 1)


def log_total(logits: Floats, peak: float | None = None) -> float:
    """What turns logits into log probabilities, when it is taken from them."""
    peak = float(logits.max()) if peak is None else peak
    shares = logits - np.float32(peak)
    return peak + float(np.log(np.exp(shares, out=shares).sum()))


def no_speech_probability(vocabulary: Vocabulary, logits: Floats) -> float | None:
    """From the logits that follow the start token."""
    token = vocabulary.no_speech
    return None if token is None else float(np.exp(logits[token] - log_total(logits)))


def loops(tokens: Sequence[int] | Sequence[str]) -> bool:
    """Whether the tokens end in a loop."""
    if len(tokens) < _LOOP_TOKENS:
        return False
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        span = max(_LOOP_TOKENS, period * _LOOP_REPEATS)
        if tokens[-1] == tokens[-1 - period] and tokens[-span:-period] == tokens[period - span :]:
            return True
    return False


@dataclass
class Hypothesis:
    language: str
    prefix: list[int]
    seed: int | None  # None: the likeliest token is taken
    scored: bool
    no_speech: float | None
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # the end token's too; among what the rules allow
    stop_reason: StopReason | None = None
    detected: tuple[str, float] | None = None
    chances: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, window: Window, language: str, no_speech: float | None, rules: Rules, options: Options) -> Self:
        seed = seed_of(window) if options.temperature else None
        return cls(language, rules.prefix(window, language), seed, options.scores or options.words, no_speech)

    def choose(self, logits: Floats, rules: Rules) -> int:
        """Leaves `logits` masked."""
        return rules.pick(logits, self.tokens) if self.seed is None else rules.draw(logits, self.tokens, self.seed)

    def append(self, token: int, masked: Floats, rules: Rules) -> None:
        if self.scored:
            self.logprobs.append(float(masked[token]) - log_total(masked))
        self.stop_reason = rules.append(self.tokens, token)

    def result(self) -> Decoded:
        assert self.stop_reason
        logprobs = tuple(self.logprobs[: len(self.tokens)]) if self.scored else ()
        heard: dict[str, Any] = {"no_speech": self.no_speech, "detected": self.detected, "chances": self.chances}
        return Decoded(tuple(self.tokens), self.language, self.stop_reason, logprobs=logprobs, **heard)
