"""Teacher forcing: what a model expects at each token of a transcript that is given to it.

It compares two models token by token, so it needs far fewer clips than WER to tell them apart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from whisperq.audio.waveform import WINDOW_SAMPLES, Floats
from whisperq.decoding.engine import Steps
from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import Layout
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.model import Model
from whisperq.decoding.transcript import RUNAWAYS

RUNAWAY_TOKENS = 24  # kept from a transcript that loops, so that the loop does not fill the statistics


@dataclass(frozen=True)
class Divergence:
    """Sums over tokens."""

    tokens: int = 0
    nats: float = 0.0  # KL divergence from the teacher
    agreeing: int = 0  # tokens at which both models' first choice is the same

    def __add__(self, other: "Divergence") -> "Divergence":
        return Divergence(self.tokens + other.tokens, self.nats + other.nats, self.agreeing + other.agreeing)

    @property
    def millinats(self) -> float:
        """For each token"""
        return 1000 * self.nats / self.tokens

    @property
    def agreement(self) -> float:
        """Percent"""
        return 100 * self.agreeing / self.tokens


@dataclass(frozen=True)
class ForcedTranscript:
    """A window, with the teacher's own transcript of it and what the teacher expected along the way."""

    audio: Floats
    tokens: list[int]  # the prefix, then the text
    expected: Floats  # [text tokens + the end, vocabulary] log probabilities

    @classmethod
    def of(cls, teacher: Model, audio: Floats, language: str | None) -> "ForcedTranscript":
        audio = audio[:WINDOW_SAMPLES]
        with _encoding_once(teacher):
            [heard] = teacher.decode_windows([audio], [language])
            encoded = encoded_by(teacher, audio)
        text = heard.tokens[: RUNAWAY_TOKENS if heard.stop_reason in RUNAWAYS else None]
        tokens = [*teacher.checkpoint.vocabulary.prefix(heard.language), *text]
        return cls(audio, tokens, _log_probabilities(*encoded, tokens, len(text) + 1))

    def divergence(self, student: Model, layout: Layout | None = None) -> Divergence:
        """`layout` replaces the student's own."""
        return self.divergence_after(*encoded_by(student, self.audio, layout))

    def divergence_after(self, steps: Steps, encoded: Any) -> Divergence:
        return compare_distributions(self.expected, _log_probabilities(steps, encoded, self.tokens, len(self.expected)))


def compare_distributions(expected: Floats, found: Floats) -> Divergence:
    """Both are [tokens, vocabulary] log probabilities."""
    nats = (np.exp(expected) * (expected - found)).sum(dtype=np.float64)
    return Divergence(len(expected), max(float(nats), 0.0), int((expected.argmax(1) == found.argmax(1)).sum()))


@contextmanager
def _encoding_once(model: Model) -> Iterator[None]:
    """A large model's encoder is nearly all of its time."""
    assert isinstance(model.engine, GreedyEngine)
    steps: Any = model.engine.steps
    encode, seen = steps.encode, dict[object, Any]()

    def once(features: Floats, layout: Layout) -> Any:
        if (key := (features.tobytes(), len(layout.rows), layout.merges)) not in seen:
            seen[key] = encode(features, layout)
        return seen[key]

    steps.encode = once
    try:
        yield
    finally:
        del steps.encode


def encoded_by(model: Model, audio: Floats, layout: Layout | None = None) -> tuple[Steps, Any]:
    engine = model.engine
    assert isinstance(engine, GreedyEngine)
    layout = layout or engine.lay_out(audio)
    return engine.steps, engine.steps.encode(log_mel(audio, model.checkpoint.shape.mels, layout.mel_frames), layout)


def _log_probabilities(steps: Steps, encoded: Any, tokens: list[int], keep: int) -> Floats:
    logits = steps.start([encoded]).step(np.array([tokens]), keep)[0]
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
