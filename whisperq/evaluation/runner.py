"""Running every clip through every variant, fairly.

The clips are dealt into rounds. Each round starts a new process for every variant and warms it up. The variants
then take turns on each batch, one at a time, so that a slow moment of the machine falls on all alike. Variants
that do not fit in memory together take turns by the round instead.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from time import monotonic
from typing import Any, TypeVar

from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.data.clip import Clip
from whisperq.data.conditions import degraded
from whisperq.evaluation import worker
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.loads import Call, Keep, Workload
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.evaluation.screening import measure_divergence
from whisperq.runtimes import Variant, runtime_of
from whisperq.runtimes.process.messages import Message
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.scoring.intervals import MAX_ROUNDS
from whisperq.system.machine import free_memory_bytes
from whisperq.system.progress import log, progress

T = TypeVar("T")

_USABLE_MEMORY = 0.9

Assignment = tuple[list[Variant], list[Call]]  # variants that take turns, and on what


class OutOfTimeError(Exception):
    """The deadline came. Every turn that was begun is whole."""


@dataclass(frozen=True)
class Runner:
    workload: Workload
    journal: Journal
    cluster: Cluster | None
    keeps_choices: bool  # that a technique is lossless is checked token by token
    deadline: float = inf  # on time.monotonic's clock

    def measure(self, variants: Sequence[Variant], clips: Sequence[Clip], first: int = 0, timed: bool = True) -> None:
        """Leaves the lines in the journal. `first` is how many clips came before these.

        With a cluster, only a sample of the calls is made and timed here.
        """
        journal = self.journal
        here, away = _still_to_do(*self._plan(variants, clips, first, timed), journal)
        waiting = {clip.id for _, calls in (*here, *away) for call in calls for clip in call.clips}
        divergences = (
            {} if first or journal.screening else measure_divergence(variants, clips, self.workload.seed, waiting)
        )
        # No report can be made before every row has lines, so the deadline waits for that.
        unheard = {variant.name + load.suffix for variant in variants for load in self.workload.loads}
        unheard -= {line.variant for line in journal.lines}

        def keep(variant: Variant, execution: Message, call: Call, reply: Message, timed: bool) -> None:
            lines = []
            for line in call.lines(variant, reply, timed):
                if own := divergences.get((variant.name, line.clip)):
                    line = replace(line, forced_tokens=own.tokens, kl_nats=own.nats, agreeing_tokens=own.agreeing)
                lines.append(line if self.keeps_choices else replace(line, choices=None))
            journal.add(lines, variant.name, execution, reply["peak_memory_bytes"] if timed else None)
            unheard.discard(lines[0].variant)
            advance(len(lines))

        def check_time() -> None:
            if not unheard and monotonic() > self.deadline:
                raise OutOfTimeError

        def keep_in_time(*result: Any) -> None:
            keep(*result)
            check_time()

        total = sum(len(group) * len(call.clips) for group, calls in (*here, *away) for call in calls)
        with progress("Evaluating", total) as advance:
            for group, calls in here:
                check_time()
                _take_turns(group, calls, keep, check_time)
            if self.cluster and away:
                work = [(variant, calls, journal.executions.get(variant.name)) for [variant], calls in away]
                self.cluster.run(work, keep_in_time)

    def _plan(
        self, variants: Sequence[Variant], clips: Sequence[Clip], first: int, timing: bool
    ) -> tuple[list[Assignment], list[Assignment]]:
        """(for this machine, for the cluster). The batches are the same wherever they run, and so are the scores."""
        rounds = min(MAX_ROUNDS, *(runtime_of(variant).rounds for variant in variants))
        workload, cluster = self.workload, self.cluster
        timed: list[Call] = []
        others: list[Call] = []
        for load in workload.loads:
            hands = load.deal(clips, rounds, workload.seed)
            count = 0 if not timing else cluster.calls_to_time(len(clips), load.batch_size) if cluster else len(clips)
            for number, hand in enumerate(hands):  # each hand is shuffled, so its first calls are a fair sample
                calls = [
                    Call(load, number, first + turn, own, True, workload.prompt, workload.languages)
                    for turn, own in hand
                ]
                share = len(range(number, count, len(hands)))
                timed += calls[:share]
                others += [replace(call, timed=False) for call in calls[share:]]
                others += [
                    replace(call, clips=[degraded(clip, condition, workload.seed) for clip in call.clips], timed=False)
                    for call in calls
                    for condition in workload.conditions
                ]

        groups = fitting_together([variant for variant in variants if variant.timed])
        if groups[1:] and not first:
            log.warning("The variants do not fit in memory together, so they alternate by round, and not by clip.")
        by_round = [[call for call in timed if call.round == number] for number in range(rounds)]
        here = [(group, calls) for number, calls in enumerate(by_round) for group in shuffled(groups, number)]
        # An emulated variant is untimed, so it needs no rounds, and no memory while the others run.
        emulated = [([variant], timed + others) for variant in variants if not variant.timed]
        if self.deadline < inf:  # it waits until every row has a line
            firsts = [next(calls) for _, calls in groupby(timed, lambda call: call.load)]
            rest = [call for call in timed + others if not any(call is other for other in firsts)]
            here, emulated = [(group, firsts) for group, _ in emulated] + here, [(group, rest) for group, _ in emulated]
        if cluster is None:
            return here + emulated + [(group, others) for group in groups], []
        alone = [([variant], others) for variant in variants if variant.timed] + emulated
        # What the user runs today stays on this machine, which has its files and its packages.
        return here + [work for work in alone if work[0][0].current], [work for work in alone if not work[0][0].current]


def _still_to_do(
    here: list[Assignment], away: list[Assignment], journal: Journal
) -> tuple[list[Assignment], list[Assignment]]:
    """A timed turn that only some variants had finished is made again by all, so that its times stay paired."""
    done = {(line.variant, line.clip): line.busy_ms is not None for line in journal.lines}  # -> it was timed
    again: set[tuple[str, str]] = set()

    def left(work: list[Assignment]) -> list[Assignment]:
        found: list[Assignment] = []
        for group, calls in work:
            by_takers = defaultdict(list)
            for call in calls:
                timed = call.timed and group[0].timed
                lacking = [each for each in group if not all(done.get(key, -1) >= timed for key in call.keys(each))]
                takers = group if timed and lacking else lacking
                again.update(key for variant in takers for key in call.keys(variant))
                by_takers[tuple(variant.name for variant in takers)].append(call)
            found += [
                ([each for each in group if each.name in names], own) for names, own in by_takers.items() if names
            ]
        return found

    here, away = left(here), left(away)
    journal.keep(lambda line: (line.variant, line.clip) not in again)
    return here, away


def fitting_together(variants: Sequence[Variant]) -> list[list[Variant]]:
    """Consecutive variants, in groups that their device has room for."""
    free = {device: free_memory_bytes(device) for device in {variant.device for variant in variants}}
    groups: list[list[Variant]] = []
    used = 0
    for variant in variants:
        need = runtime_of(variant).memory_needed(variant)
        room = free[variant.device]
        if not groups or (room and used + need > _USABLE_MEMORY * room):
            groups.append([])
            used = 0
        groups[-1].append(variant)
        used += need
    return groups


def shuffled(items: Sequence[T], turn: int) -> list[T]:
    """A seeded order for each turn: going first, or after a large model, has a cost that has to be shared."""
    return random.Random(turn).sample(list(items), len(items))


def _take_turns(
    variants: Sequence[Variant], calls: Sequence[Call], keep: Keep, after_a_turn: Callable[[], None]
) -> None:
    with ExitStack() as stack:
        workers, executions = _start(variants, stack)
        for load, grouped in groupby(calls, lambda call: call.load):
            hand = list(grouped)
            longest = min(hand, key=lambda call: call.number)  # so that no timed call has to grow a buffer
            warm_up = replace(longest, clips=longest.clips[: load.concurrency or load.batch_size])
            for variant in variants if variants[0].timed and longest.timed else ():
                workers[variant.name].ask(warm_up.request, [clip.audio()[:WINDOW_SAMPLES] for clip in warm_up.clips])
            for call in hand:
                audios = [clip.audio() for clip in call.clips]
                for variant in shuffled(variants, call.number):
                    reply = workers[variant.name].ask(call.request, audios)
                    keep(variant, executions[variant.name], call, reply, variant.timed and call.timed)
                after_a_turn()


def _start(variants: Sequence[Variant], stack: ExitStack) -> tuple[dict[str, WorkerProcess], dict[str, Message]]:
    workers: dict[str, WorkerProcess] = {}
    executions: dict[str, Message] = {}
    # A GPU runtime measures the free memory as it starts, so there they start one after another.
    at_once = all(variant.device in ("cpu", "remote") for variant in variants)
    for wave in [variants] if at_once else [[variant] for variant in variants]:
        for variant in wave:
            workers[variant.name] = stack.enter_context(closing(WorkerProcess.of_module(variant.name, worker)))
            workers[variant.name].send(worker.to_message(variant))
        executions |= {variant.name: workers[variant.name].receive() for variant in wave}
    return workers, executions
