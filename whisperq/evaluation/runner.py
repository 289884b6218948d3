"""Running every clip through every variant, fairly.

The clips are dealt into rounds. Each round starts a new process for every variant and warms it up. The variants
then take turns on each batch, one at a time, so that a slow moment of the machine falls on all alike. Variants
that do not fit in memory together take turns by the round instead.
"""

import random
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.evaluation import worker
from whisperq.evaluation.divergence import measure_divergence
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.loads import Call, Keep, Workload
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.runtimes import Variant, runtime_of
from whisperq.runtimes.process.messages import Message
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.scoring.intervals import MAX_ROUNDS
from whisperq.system.machine import free_memory_bytes
from whisperq.system.progress import log, progress

T = TypeVar("T")

_USABLE_MEMORY = 0.9

Work = tuple[list[Variant], list[Call]]  # variants that take turns, and on what


def measure(variants: Sequence[Variant], workload: Workload, journal: Journal, cluster: Cluster | None) -> None:
    """Leaves the lines in the journal. With a cluster, only a sample of the calls is made and timed here."""
    here, away = _still_to_do(*_plan(variants, workload, cluster), journal)
    waiting = {clip.id for _, calls in (*here, *away) for call in calls for clip in call.clips}
    divergences = measure_divergence(variants, workload.data.clips, workload.seed, waiting)
    # That a technique is lossless is checked token by token.
    keeps_choices = any(not technique.lossy for variant in variants for technique in variant.techniques)

    def keep(variant: Variant, execution: Message, call: Call, reply: Message, timed: bool) -> None:
        lines = []
        for line in call.lines(variant, reply, timed):
            if forced := divergences.get((variant.name, line.clip)):
                line = replace(line, forced_tokens=forced.tokens, kl_nats=forced.nats, agreeing_tokens=forced.agreeing)
            lines.append(line if keeps_choices else replace(line, choices=None))
        journal.add(lines, variant.name, execution, reply["peak_memory_bytes"] if timed else None)
        advance(len(lines))

    total = sum(len(group) * len(call.clips) for group, calls in (*here, *away) for call in calls)
    with progress("Evaluating", total) as advance:
        for group, calls in here:
            _take_turns(group, calls, keep)
        if cluster and away:
            cluster.run([(group[0], calls, journal.executions.get(group[0].name)) for group, calls in away], keep)


def _plan(variants: Sequence[Variant], workload: Workload, cluster: Cluster | None) -> tuple[list[Work], list[Work]]:
    """(for this machine, for the cluster). The batches are the same wherever they run, and so are the scores."""
    rounds = min(MAX_ROUNDS, *(runtime_of(variant).rounds for variant in variants))
    timed: list[Call] = []
    others: list[Call] = []
    for load in workload.loads:
        hands = load.deal(clips := workload.data.clips, rounds, workload.seed)
        count = cluster.calls_to_time(len(clips), load.batch_size) if cluster else len(clips)
        for number, hand in enumerate(hands):  # each hand is shuffled, so its first calls are a fair sample
            calls, share = [Call(load, number, *turn) for turn in hand], len(range(number, count, len(hands)))
            timed += calls[:share]
            others += calls[share:]

    groups = fitting_together([variant for variant in variants if variant.timed])
    if groups[1:]:
        log.warning("The variants do not fit in memory together, so they alternate by round, and not by clip.")
    by_round = [[call for call in timed if call.round == number] for number in range(rounds)]
    here = [(group, calls) for number, calls in enumerate(by_round) for group in shuffled(groups, number)]
    # An emulated variant is untimed, so it needs no rounds, and no memory while the others run.
    emulated = [([variant], timed + others) for variant in variants if not variant.timed]
    if cluster is None:
        return here + emulated, []
    return here, [([variant], others) for variant in variants if variant.timed] + emulated


def _still_to_do(here: list[Work], away: list[Work], journal: Journal) -> tuple[list[Work], list[Work]]:
    """A turn that only some variants had finished is made again by all, so that its times stay paired."""
    done = {(line.variant, line.clip) for line in journal.lines}
    again: set[tuple[str, str]] = set()

    def left(work: list[Work]) -> list[Work]:
        found = []
        for group, calls in work:
            calls = [call for call in calls if not all(done.issuperset(call.keys(variant)) for variant in group)]
            again.update(key for call in calls for variant in group for key in call.keys(variant) if key in done)
            found += [(group, calls)] * bool(calls)
        return found

    here, away = left(here), left(away)
    journal.keep(lambda line: (line.variant, line.clip) not in again)
    if journal.lines:
        log.info("Resuming: %s results are kept from the interrupted run.", f"{len(journal.lines):,}")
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


def _take_turns(variants: Sequence[Variant], calls: Sequence[Call], keep: Keep) -> None:
    with ExitStack() as stack:
        workers, executions = _start(variants, stack)
        for load, grouped in groupby(calls, lambda call: call.load):
            hand = list(grouped)
            longest = min(hand, key=lambda call: call.number)  # so that no timed call has to grow a buffer
            warm_up = replace(longest, clips=longest.clips[: load.concurrency or load.batch_size])
            for variant in variants if variants[0].timed else ():
                workers[variant.name].ask(warm_up.request, [clip.audio()[:WINDOW_SAMPLES] for clip in warm_up.clips])
            for call in hand:
                audios = [clip.audio() for clip in call.clips]
                for variant in shuffled(variants, call.number):
                    reply = workers[variant.name].ask(call.request, audios)
                    keep(variant, executions[variant.name], call, reply, variant.timed)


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
