"""Running every clip through every variant, fairly.

The clips are dealt into rounds. Each round starts a new process for every variant and warms it up. The variants
then take turns on each batch, one at a time, so that a slow moment of the machine falls on all alike. Variants
that do not fit in memory together take turns by the round instead.
"""

import random
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from itertools import groupby
from typing import TypeVar

from whisperq.checkpoint import Checkpoint
from whisperq.data.audio import WINDOW_SAMPLES
from whisperq.data.clip import Clip
from whisperq.evaluation.cluster import Cluster
from whisperq.evaluation.divergence import measure_divergence
from whisperq.evaluation.intervals import MAX_ROUNDS
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.ledger import Call, Ledger
from whisperq.evaluation.loads import Load
from whisperq.evaluation.report import Subject
from whisperq.evaluation.variants import Variant
from whisperq.machine import free_memory_bytes
from whisperq.progress import log, progress
from whisperq.runtimes.child import Child
from whisperq.runtimes.memory import memory_needed
from whisperq.runtimes.settings import RUNTIMES
from whisperq.runtimes.wire import Message

T = TypeVar("T")

_USABLE_MEMORY = 0.9

Work = tuple[list[Variant], list[Call]]  # variants that take turns, and on what


def measure(
    variants: Sequence[Variant],
    clips: Sequence[Clip],
    loads: Sequence[Load],
    seed: int,
    journal: Journal,
    cluster: Cluster | None,
) -> list[tuple[Variant, Subject]]:
    """Leaves the lines in the journal. With a cluster, only a sample of the calls is made and timed here."""
    here, away = _still_to_do(*_plan(variants, clips, loads, seed, cluster), journal)
    waiting = {clip.id for _, calls in (*here, *away) for call in calls for clip in call.clips}
    divergences = measure_divergence(variants, clips, seed, waiting)
    with progress("Evaluating", len(loads) * len(variants) * len(clips) - len(journal.lines)) as advance:
        ledger = Ledger(journal, divergences, any(variant.settings.draft for variant in variants), advance)
        for group, calls in here:
            _take_turns(group, calls, ledger)
        if cluster and away:
            cluster.run([(group[0], calls) for group, calls in away], ledger)
    return [(variant, ledger.subject(variant, variants[0], load)) for load in loads for variant in variants]


def _plan(
    variants: Sequence[Variant], clips: Sequence[Clip], loads: Sequence[Load], seed: int, cluster: Cluster | None
) -> tuple[list[Work], list[Work]]:
    """(for this machine, for the cluster). The batches are the same wherever they run, and so are the scores."""
    runtimes = [RUNTIMES[name] for name in {variant.settings.runtime for variant in variants} & set(RUNTIMES)]
    rounds = min([MAX_ROUNDS, *(runtime.rounds for runtime in runtimes)])
    timed: list[Call] = []
    others: list[Call] = []
    for load in loads:
        hands = load.deal(clips, rounds, seed)
        count = cluster.calls_to_time(len(clips), load.batch_size) if cluster else len(clips)
        for number, hand in enumerate(hands):  # each hand is shuffled, so its first calls are a fair sample
            calls, share = [Call(load, number, *turn) for turn in hand], len(range(number, count, len(hands)))
            timed += calls[:share]
            others += calls[share:]

    groups = fitting_together([variant for variant in variants if variant.native])
    if groups[1:]:
        log.warning("The variants do not fit in memory together, so they alternate by round, and not by clip.")
    here = [
        (group, [call for call in timed if call.round == number])
        for number in range(rounds)
        for group in shuffled(groups, number)
    ]
    # An emulated variant is untimed, so it needs no rounds, and no memory while the others run.
    emulated = [([variant], timed + others) for variant in variants if not variant.native]
    if cluster is None:
        return here + emulated, []
    return here, [([variant], others) for variant in variants if variant.native] + emulated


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
    free = {device: free_memory_bytes(device) for device in {variant.settings.device for variant in variants}}
    groups: list[list[Variant]] = []
    used = 0
    for variant in variants:
        need = memory_needed(variant.model, variant.settings) if isinstance(variant.model, Checkpoint) else 0
        room = free[variant.settings.device]
        if not groups or (room and used + need > _USABLE_MEMORY * room):
            groups.append([])
            used = 0
        groups[-1].append(variant)
        used += need
    return groups


def shuffled(items: Sequence[T], turn: int) -> list[T]:
    """A seeded order for each turn: going first, or after a large model, has a cost that has to be shared."""
    return random.Random(turn).sample(list(items), len(items))


def _take_turns(variants: Sequence[Variant], calls: Sequence[Call], ledger: Ledger) -> None:
    with ExitStack() as stack:
        workers, executions = _start(variants, stack)
        for load, grouped in groupby(calls, lambda call: call.load):
            hand = list(grouped)
            longest = min(hand, key=lambda call: call.number)  # so that no timed call has to grow a buffer
            warm_up = replace(longest, clips=longest.clips[: load.concurrency or load.batch_size])
            for variant in variants:
                if variant.native:
                    workers[variant.name].ask(
                        warm_up.request, [clip.audio()[:WINDOW_SAMPLES] for clip in warm_up.clips]
                    )
            for call in hand:
                audios = [clip.audio() for clip in call.clips]
                for variant in shuffled(variants, call.number):
                    reply = workers[variant.name].ask(call.request, audios)
                    ledger.note(variant, executions[variant.name], call, reply, timed=variant.native)


def _start(variants: Sequence[Variant], stack: ExitStack) -> tuple[dict[str, Child], dict[str, Message]]:
    workers: dict[str, Child] = {}
    executions: dict[str, Message] = {}
    # A GPU runtime measures the free memory as it starts, so there they start one after another.
    at_once = all(variant.settings.device in ("cpu", "remote") for variant in variants)
    for wave in [variants] if at_once else [[variant] for variant in variants]:
        for variant in wave:
            worker = stack.enter_context(closing(Child.of_module(variant.name, "whisperq.evaluation.worker")))
            workers[variant.name], model = worker, variant.model
            where = {"folder": str(model.folder)} if isinstance(model, Checkpoint) else {"endpoint": asdict(model)}
            worker.send({**where, "settings": asdict(variant.settings)})
        executions |= {variant.name: workers[variant.name].receive() for variant in wave}
    return workers, executions
