"""Running every clip through every variant, fairly.

The clips are dealt into rounds. Each round starts a new process for every variant and warms it up. The variants
then take turns on each batch, one at a time, so that a slow moment of the machine falls on all alike.
"""

import json
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import IO, Any, TypeVar

from whisperq.data.audio import WINDOW_SAMPLES
from whisperq.data.clip import Clip
from whisperq.evaluation.intervals import MAX_ROUNDS
from whisperq.evaluation.report import Line, Subject
from whisperq.evaluation.variants import Variant
from whisperq.progress import progress
from whisperq.runtimes.child import Child

T = TypeVar("T")
Batches = list[tuple[int, Sequence[Clip]]]  # each with its call number


def measure(
    variants: Sequence[Variant], clips: Sequence[Clip], sizes: Sequence[int], seed: int, journal: IO[str]
) -> tuple[list[Subject], list[Line]]:
    """Each line also goes to `journal` as soon as it is known."""
    subjects: list[Subject] = []
    lines: list[Line] = []
    with progress("Evaluating", len(sizes) * len(variants) * len(clips)) as advance:

        def record(line: Line) -> None:
            lines.append(line)
            journal.write(json.dumps(asdict(line), ensure_ascii=False) + "\n")
            journal.flush()
            advance(1)

        for size in sizes:
            bench = _Bench(size, f"@{size}" if size != 1 and sizes[1:] else "", record)
            rounds = deal(clips, size, seed)
            for number, batches in enumerate(rounds):
                bench.run([variant for variant in variants if variant.native], batches, number)
            for variant in variants:
                if not variant.native:  # untimed, so it needs no rounds, and no memory while the others run
                    bench.run([variant], [batch for batches in rounds for batch in batches], 0)
            subjects += [bench.subject(variant, variants[0]) for variant in variants]
    return subjects, lines


def deal(clips: Sequence[Clip], size: int, seed: int) -> list[Batches]:
    """Batches of similar length, dealt so that every round has short and long ones."""
    ordered = sorted(clips, key=lambda clip: clip.samples, reverse=True)
    batches: Batches = list(enumerate(ordered[first : first + size] for first in range(0, len(ordered), size)))
    count = min(MAX_ROUNDS, len(batches))
    rng = random.Random(seed)
    return [rng.sample(hand, len(hand)) for hand in (batches[number::count] for number in range(count))]


def shuffled(items: Sequence[T], turn: int) -> list[T]:
    """A seeded order for each turn: going first, or after a large model, has a cost that has to be shared."""
    return random.Random(turn).sample(list(items), len(items))


class _Bench:
    """All the measurements at one batch size."""

    def __init__(self, size: int, suffix: str, record: Callable[[Line], None]) -> None:
        self._size = size
        self._suffix = suffix
        self._record = record
        self._executions: dict[str, dict[str, Any]] = {}
        self._peaks: dict[str, int] = {}

    def run(self, variants: Sequence[Variant], batches: Batches, number: int) -> None:
        with ExitStack() as stack:
            workers = {}
            for variant in variants:
                worker = Child.of_module(variant.name, "whisperq.evaluation.worker")
                workers[variant.name] = stack.enter_context(closing(worker))
                worker.send({"folder": str(variant.checkpoint.folder), "settings": asdict(variant.settings)})
            for name, worker in workers.items():
                loaded = worker.receive()
                self._executions[name] = loaded | {"deviations": tuple(loaded["deviations"])}

            _, longest = min(batches, key=lambda batch: batch[0])  # so that no timed call has to grow a buffer
            for variant in variants:
                if variant.native:
                    audios = [clip.audio()[:WINDOW_SAMPLES] for clip in longest]
                    workers[variant.name].ask(self._request(longest), audios)
            for call, clips in batches:
                audios = [clip.audio() for clip in clips]
                for variant in shuffled(variants, call):
                    reply = workers[variant.name].ask(self._request(clips), audios)
                    self._note(variant, clips, reply, number, call)

    def subject(self, variant: Variant, plain: Variant) -> Subject:
        checkpoint, execution = variant.checkpoint, self._executions[variant.name]
        return Subject(
            **execution,
            name=variant.name + self._suffix,
            model=checkpoint.name,
            baseline=variant.baseline and variant.baseline + self._suffix,
            plain=plain.name + self._suffix,
            candidate=variant.candidate,
            fold=variant.settings.fold,
            batch_size=self._size,
            weights_digest=checkpoint.digest,
            size_bytes=checkpoint.size_bytes,
            float16_bytes=checkpoint.shape.float16_bytes,
            peak_memory_bytes=self._peaks.get(variant.name),
        )

    def _request(self, clips: Sequence[Clip]) -> dict[str, Any]:
        return {"languages": [clip.language for clip in clips], "batch_size": self._size}

    def _note(self, variant: Variant, clips: Sequence[Clip], reply: dict[str, Any], number: int, call: int) -> None:
        timed = variant.native
        if timed and reply["peak_memory_bytes"]:
            self._peaks[variant.name] = max(self._peaks.get(variant.name, 0), reply["peak_memory_bytes"])
        latency = 1000 * reply["elapsed_s"]
        stages = {stage: round(1000 * seconds, 3) for stage, seconds in reply["stages_s"].items()}
        for clip, result in zip(clips, reply["clips"], strict=True):
            line = Line(
                **result,
                variant=variant.name + self._suffix,
                clip=clip.id,
                speaker=clip.speaker,
                recording=clip.recording.digest,
                seconds=clip.seconds,
                silent=clip.silent,
                given_language=clip.language,
                reference=clip.text,
                round=number,
                call=call,
                latency_ms=round(latency, 3) if timed else None,
                busy_ms=round(latency / len(clips), 3) if timed else None,
                stages_ms=stages if timed and stages else None,
            )
            self._record(line)
