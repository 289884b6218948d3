"""Running every clip through every variant, fairly.

The clips are dealt into rounds. Each round starts a new process for every variant and warms it up. The variants
then take turns on each batch, one at a time, so that a slow moment of the machine falls on all alike. Variants
that do not fit in memory together take turns by the round instead.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.data.audio import WINDOW_SAMPLES
from whisperq.data.clip import Clip
from whisperq.decoding.forcing import Divergence
from whisperq.decoding.transcript import Drafting
from whisperq.evaluation.divergence import measure_divergence
from whisperq.evaluation.intervals import MAX_ROUNDS
from whisperq.evaluation.loads import Load, Turn
from whisperq.evaluation.report import Line, Subject
from whisperq.evaluation.variants import Variant
from whisperq.machine import free_memory_bytes
from whisperq.progress import log, progress
from whisperq.runtimes.child import Child
from whisperq.runtimes.memory import memory_needed
from whisperq.runtimes.settings import RUNTIMES

T = TypeVar("T")

_USABLE_MEMORY = 0.9
_UNTIMED = dict.fromkeys(("latency_ms", "busy_ms", "stages_ms"))


def measure(
    variants: Sequence[Variant], clips: Sequence[Clip], loads: Sequence[Load], seed: int, write: Callable[[Line], None]
) -> tuple[list[tuple[Variant, Subject]], list[Line]]:
    """Each line also goes to `write` as soon as it is known."""
    runtimes = [RUNTIMES[name] for name in {variant.settings.runtime for variant in variants} & set(RUNTIMES)]
    rounds = min([MAX_ROUNDS, *(runtime.rounds for runtime in runtimes)])
    hands = {load: load.deal(clips, rounds, seed) for load in loads}
    groups = fitting_together([variant for variant in variants if variant.native])
    if groups[1:]:
        log.warning("The variants do not fit in memory together, so they alternate by round, and not by clip.")
    divergences = measure_divergence(variants, clips, seed)
    lines: list[Line] = []
    with progress("Evaluating", len(loads) * len(variants) * len(clips)) as advance:

        def record(line: Line) -> None:
            lines.append(line)
            write(line)
            advance(1)

        bench = _Bench(record, divergences, any(variant.settings.draft for variant in variants))
        for number in range(max(map(len, hands.values()))):
            for group in shuffled(groups, number):
                bench.run(group, {load: dealt[number] for load, dealt in hands.items() if number < len(dealt)}, number)
        for variant in variants:
            if not variant.native:  # untimed, so it needs no rounds, and no memory while the others run
                bench.run(
                    [variant], {load: [turn for hand in dealt for turn in hand] for load, dealt in hands.items()}, 0
                )
    return [(variant, bench.subject(variant, variants[0], load)) for load in loads for variant in variants], lines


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


class _Bench:
    def __init__(
        self, record: Callable[[Line], None], divergences: dict[tuple[str, str], Divergence], keeps_choices: bool
    ) -> None:
        self._keeps_choices = keeps_choices
        self._record = record
        self._divergences = divergences
        self._executions: dict[str, dict[str, Any]] = {}
        self._peaks: dict[str, int] = {}  # by row; loads come lightest first, so each has its own peak

    def run(self, variants: Sequence[Variant], turns: dict[Load, list[Turn]], number: int) -> None:
        with ExitStack() as stack:
            workers = self._start(variants, stack)
            for load, hand in turns.items():
                _, longest = min(hand, key=lambda turn: turn[0])  # so that no timed call has to grow a buffer
                longest = longest[: load.concurrency or load.batch_size]
                for variant in variants:
                    if variant.native:
                        audios = [clip.audio()[:WINDOW_SAMPLES] for clip in longest]
                        workers[variant.name].ask(_request(longest, load), audios)
                for turn, clips in hand:
                    audios = [clip.audio() for clip in clips]
                    for variant in shuffled(variants, turn):
                        reply = workers[variant.name].ask(_request(clips, load), audios)
                        self._note(variant, load, clips, reply, number, turn)

    def _start(self, variants: Sequence[Variant], stack: ExitStack) -> dict[str, Child]:
        workers: dict[str, Child] = {}
        # A GPU runtime measures the free memory as it starts, so there they start one after another.
        at_once = all(variant.settings.device in ("cpu", "remote") for variant in variants)
        for wave in [variants] if at_once else [[variant] for variant in variants]:
            for variant in wave:
                worker = stack.enter_context(closing(Child.of_module(variant.name, "whisperq.evaluation.worker")))
                workers[variant.name], model = worker, variant.model
                where = {"folder": str(model.folder)} if isinstance(model, Checkpoint) else {"endpoint": asdict(model)}
                worker.send({**where, "settings": asdict(variant.settings)})
            for variant in wave:
                loaded = workers[variant.name].receive()
                self._executions[variant.name] = loaded | {"deviations": tuple(loaded["deviations"])}
        return workers

    def subject(self, variant: Variant, plain: Variant, load: Load) -> Subject:
        model = variant.model
        checkpoint = model if isinstance(model, Checkpoint) else None
        return Subject(
            **self._executions[variant.name],
            name=variant.name + load.suffix,
            model=model.name,
            baseline=variant.baseline and variant.baseline + load.suffix,
            plain=plain.name + load.suffix,
            candidate=variant.candidate,
            fold=variant.settings.fold,
            draft=variant.settings.draft_name,
            draft_fold=variant.settings.draft_fold,
            draft_size_bytes=open_checkpoint(Path(draft)).size_bytes if (draft := variant.settings.draft) else None,
            undrafted=variant.undrafted and variant.undrafted + load.suffix,
            batch_size=load.batch_size,
            concurrency=None if checkpoint else load.concurrency,
            weights_digest=model.digest,
            size_bytes=variant.size_bytes,
            float16_bytes=checkpoint.float16_bytes if checkpoint else None,
            peak_memory_bytes=self._peaks.get(variant.name + load.suffix),
        )

    def _note(
        self, variant: Variant, load: Load, clips: Sequence[Clip], reply: dict[str, Any], number: int, turn: int
    ) -> None:
        name = variant.name + load.suffix
        if variant.native and reply["peak_memory_bytes"]:
            self._peaks[name] = max(self._peaks.get(name, 0), reply["peak_memory_bytes"])
        for place, (clip, result) in enumerate(zip(clips, reply["clips"], strict=True)):
            forced = self._divergences.get((variant.name, clip.id))
            drafting, choices = result.pop("drafting", None), result.pop("choices", ())
            line = Line(
                drafting=drafting and Drafting(**drafting | {"near_ties": tuple(drafting["near_ties"])}),
                choices=tuple(choices) if self._keeps_choices else None,
                **result | ({} if variant.native else _UNTIMED),
                variant=name,
                clip=clip.id,
                speaker=clip.speaker,
                recording=clip.recording.digest,
                seconds=clip.seconds,
                silent=clip.silent,
                given_language=clip.language,
                reference=clip.text,
                forced_tokens=forced.tokens if forced else None,
                kl_nats=forced.nats if forced else None,
                agreeing_tokens=forced.agreeing if forced else None,
                round=number,
                call=1_000_000 * place + turn if load.concurrency else turn,  # each request is a call of its own
            )
            self._record(line)


def _request(clips: Sequence[Clip], load: Load) -> dict[str, Any]:
    return {
        "languages": [clip.language for clip in clips],
        "batch_size": load.batch_size,
        "concurrency": load.concurrency,
    }
