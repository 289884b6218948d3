"""Speculative decoding: a draft proposes tokens, and the target checks them all in one call.

Every token that is written is the target's own pick under the usual rules, so the draft can change only the time.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from whisperq.audio.waveform import Floats
from whisperq.decoding.engine import Batch
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.hypothesis import Hypothesis
from whisperq.decoding.rules import NEAR_TIE, Rules
from whisperq.decoding.speculative.pairing import Pairing
from whisperq.decoding.speculative.scheduler import DraftScheduler
from whisperq.decoding.transcript import Decoded, Drafting, Options, Stopwatch, Window

_DOUBT = 0.3  # a draft ends once its own estimate that all of it stands falls below this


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
