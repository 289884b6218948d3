"""A window's text while it is being written."""

from dataclasses import dataclass, field
from typing import Any, Self

from whisperq.audio.waveform import Floats
from whisperq.decoding.rules import Rules, log_total, seed_of
from whisperq.decoding.transcript import Decoded, Options, StopReason, Window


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
