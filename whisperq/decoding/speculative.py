"""Speculative decoding: a draft proposes tokens, and the target checks them all in one call.

Every token that is written is the target's own pick under the usual rules, so the draft can change only the time.
"""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint
from whisperq.decoding.engine import Batch
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.rules import NEAR_TIE, Hypothesis, Rules
from whisperq.decoding.transcript import Decoded, Drafting, Options, Stopwatch, Window
from whisperq.errors import InputError

LONGEST_DRAFT = 12
_MEMORY = 0.98  # of the acceptance counts, for each target call
_FIRST_REST, _LONGEST_REST = 8, 512  # target calls
_DOUBT = 0.3  # a draft ends once its own estimate that all of it stands falls below this


@dataclass(frozen=True)
class Pairing:
    to_draft: NDArray[np.int64]  # the draft's id for each of the target's
    unknown: NDArray[np.int64]  # the target's ids that the draft lacks; they are fed as its end token
    identical: bool
    shares_encoder: bool

    @classmethod
    def of(cls, target: Checkpoint, draft: Checkpoint) -> "Pairing":
        ours, theirs = target.vocabulary, draft.vocabulary
        if bool(ours.languages) != bool(theirs.languages):
            kind, example = ("a multilingual", "tiny") if ours.languages else ("an English-only", "tiny.en")
            raise InputError(
                f"{draft.name} cannot draft for {target.name}: one is English-only, and the two number their tokens "
                f"differently. Use {kind} draft, such as openai/whisper-{example}."
            )
        names = [model.vocabulary.token_names(model.shape.vocabulary) for model in (target, draft)]
        if names[0][: ours.end] != names[1][: theirs.end]:
            raise InputError(
                f"{draft.name} cannot draft for {target.name}: their tokenizers have different text tokens. "
                "Use a draft with the same tokenizer, such as a quantized copy of the model."
            )
        ids = {name: index for index, name in enumerate(names[1])}
        found = np.array([ids.get(name, -1) for name in names[0]], np.int64)
        to_draft, unknown = np.where(found < 0, theirs.end, found), np.flatnonzero(found < 0)
        return cls(to_draft, unknown, identical=names[0] == names[1], shares_encoder=_same_encoder(target, draft))

    def in_target_order(self, logits: Floats) -> Floats:
        if self.identical:
            return logits
        logits = logits[self.to_draft]
        logits[self.unknown] = -np.inf
        return logits


def _same_encoder(target: Checkpoint, draft: Checkpoint) -> bool:
    """A wrong answer would cost acceptance, and could not change the text."""
    shapes = target.shape, draft.shape
    sizes = {(each.mels, each.width, each.encoder_layers, each.encoder_heads, each.encoder_ffn) for each in shapes}
    # The tolerance is bfloat16's rounding.
    return len(sizes) == 1 and bool(np.allclose(target.encoder_sample, draft.encoder_sample, rtol=2**-7, atol=1e-6))


class DraftScheduler:
    """For one batch size."""

    def __init__(self) -> None:
        self._accepted, self._judged = 3.0, 4.0  # a hopeful start, which a few rejections overturn
        self._draft_s: deque[float] = deque(maxlen=15)  # medians, so that a stall of the machine decides nothing
        self._target_s: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=7))  # by tokens drafted
        self._rest, self._resting = _FIRST_REST, 0

    def most(self) -> int:
        """The longest draft that is worth its time, or 0 while drafting loses."""
        if len(self._target_s[0]) < 3:  # what drafting has to beat
            return 0
        if len(self._draft_s) < 3:
            return 3
        plain, *drafted = (self._seconds_a_token(length) for length in range(LONGEST_DRAFT + 1))
        if min(drafted) < plain:
            self._rest = _FIRST_REST
            # One more than the best on average, since doubt ends most drafts early.
            return min(LONGEST_DRAFT, drafted.index(min(drafted)) + 2)
        self._resting += 1
        if self._resting < self._rest:
            return 0
        self._rest, self._resting = min(2 * self._rest, _LONGEST_REST), 0
        return 2  # the speech may have become easier

    def note_draft(self, seconds: float) -> None:
        """One step of the draft model."""
        self._draft_s.append(seconds)

    def note_target(self, drafted: int, accepted: int, seconds: float | None) -> None:
        if seconds is not None:
            self._target_s[drafted].append(seconds)
        if drafted:
            self._accepted = _MEMORY * self._accepted + accepted
            self._judged = _MEMORY * self._judged + min(drafted, accepted + 1)

    def _seconds_a_token(self, length: int) -> float:
        chance = self._accepted / self._judged
        tokens = sum(chance**place for place in range(length + 1))
        return (length * median(self._draft_s) + self._check_seconds(length)) / tokens

    def _check_seconds(self, length: int) -> float:
        """From the nearest length that has been timed. Each further token is taken to add a tenth of a plain call."""
        nearest = min((known for known, times in self._target_s.items() if times), key=lambda at: abs(at - length))
        return median(self._target_s[nearest]) + max(0, length - nearest) * median(self._target_s[0]) / 10


@dataclass
class _Sequence(Hypothesis):
    proposed: int = 0
    accepted: int = 0
    calls: int = 0
    near_ties: list[int] = field(default_factory=list)

    def result(self) -> Decoded:
        written = len(self.tokens) + (self.stop_reason == "eos")
        drafting = Drafting(self.proposed, self.accepted, self.calls, written, tuple(self.near_ties))
        return replace(super().result(), drafting=drafting)


class SpeculativeEngine(GreedyEngine):
    def __init__(self, target: GreedyEngine, draft: GreedyEngine, pairing: Pairing) -> None:
        super().__init__(target.steps, target.shape, target.vocabulary)
        self.thinning = target.thinning
        self.batch_size = 1  # a batch advances by its shortest run of accepted tokens
        self.draft = draft
        self.pairing = pairing
        self.schedulers: dict[int, DraftScheduler] = defaultdict(DraftScheduler)  # by rows in the batch
        if draft.execution.kernels == "emulated":
            deviations = (*self.execution.deviations, "the draft's quantized layers computed in float")
            self.execution = replace(self.execution, deviations=deviations)

    def write(self, encoded: list[Any], windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        if self.pairing.shares_encoder:
            with watch.stage("encoder"):
                heard = [self.draft.steps.borrow(window) for window in encoded]
        else:
            heard = self.draft.encode(windows, self.draft.thinning, options, watch)
        with watch.stage("decoder"):
            target, draft = self.steps.start(encoded), self.draft.steps.start(heard)
            rules, texts = self.begin(target, windows, options)
            sequences = [_Sequence(**vars(text)) for text in texts]
            _Run(self, target, draft, rules, list(sequences)).finish()
            return [sequence.result() for sequence in sequences]


class _Run:
    """The rows of a batch have one length, so they advance by the shortest run of accepted tokens among them."""

    def __init__(
        self, engine: SpeculativeEngine, target: Batch, draft: Batch, rules: Rules, live: list[_Sequence]
    ) -> None:
        self._engine, self._target, self._draft, self._rules, self._live = engine, target, draft, rules, live
        self._target_has = self._draft_has = 0  # tokens in each cache

    def finish(self) -> None:
        while self._live:
            scheduler, first = self._engine.schedulers[len(self._live)], self._live[0]
            length = len(first.prefix) + len(first.tokens)
            room = min(self._rules.max_tokens - len(first.tokens) - 1, self._engine.draft.shape.text_positions - length)
            drafts = self._propose(min(scheduler.most(), room), scheduler)
            self._verify(drafts, scheduler)
            for row in reversed(range(len(self._live))):  # backwards, since dropping a row moves the last one
                if self._live[row].stop_reason:
                    self._target.drop(row)
                    self._draft.drop(row)
                    self._live[row] = self._live[-1]
                    self._live.pop()

    def _propose(self, most: int, scheduler: DraftScheduler) -> list[list[int]]:
        pairing, end = self._engine.pairing, self._engine.vocabulary.end
        drafts: list[list[int]] = [[] for _ in self._live]
        fed = [(sequence.prefix + sequence.tokens)[self._draft_has :] for sequence in self._live]
        belief = 1.0
        for _ in range(most):
            started = time.perf_counter()
            logits = self._draft.step(pairing.to_draft[np.array(fed)])[:, -1]
            self._draft_has += len(fed[0])
            for sequence, drafted, own in zip(self._live, drafts, logits, strict=True):
                scores = pairing.in_target_order(own)
                drafted.append(self._rules.pick(scores, sequence.tokens + drafted))
                belief *= _probability(scores, drafted[-1])
            if len(fed[0]) <= 2:  # more is catching up
                scheduler.note_draft(time.perf_counter() - started)
            fed = [drafted[-1:] for drafted in drafts]
            if belief < _DOUBT or all(end in drafted for drafted in drafts):
                break
        return drafts

    def _verify(self, drafts: list[list[int]], scheduler: DraftScheduler) -> None:
        count, live = len(drafts[0]), self._live
        fed = [(each.prefix + each.tokens)[self._target_has :] + own for each, own in zip(live, drafts, strict=True)]
        started = time.perf_counter()
        logits = self._target.step(np.array(fed), count + 1)
        seconds = time.perf_counter() - started if self._target_has else None  # the first call has the prefix too
        for sequence in live:
            sequence.calls += 1
            sequence.proposed += count

        agreed = 0
        for place in range(count + 1):
            rows = [row for row, sequence in enumerate(live) if not sequence.stop_reason]
            picks = [self._write(live[row], logits[row, place]) for row in rows]
            if place == count or not rows or picks != [drafts[row][place] for row in rows]:
                break
            agreed += 1
            for row in rows:
                live[row].accepted += 1
        scheduler.note_target(count, agreed, seconds)
        self._target_has += len(fed[0]) - count + agreed
        self._draft_has = min(self._draft_has, self._target_has)
        self._target.rewind(self._target_has)
        self._draft.rewind(self._draft_has)

    def _write(self, sequence: _Sequence, logits: Floats) -> int:
        if sequence.seed is None:
            token, lead = self._rules.pick_with_lead(logits, sequence.tokens)
            if lead < NEAR_TIE:
                sequence.near_ties.append(len(sequence.tokens))
        else:
            token = sequence.choose(logits, self._rules)
        sequence.append(token, logits, self._rules)
        return token


def _probability(logits: Floats, best: int) -> float:
    rivals = logits[logits > logits[best] - 8]  # the rest add nothing, and exp is slow
    return float(1 / np.exp(rivals - logits[best]).sum()) if len(rivals) else 0.0
