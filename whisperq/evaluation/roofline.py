"""The least time that a Whisper can take on some hardware. Every figure here is an estimate.

A stage takes at least as long as its arithmetic at the peak rate, and at least as long as moving its weights and
caches at the peak bandwidth. Activations, rounding and launches are taken as free.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

from whisperq.checkpoint.shape import ENCODER_POSITIONS, Shape
from whisperq.data.audio import SAMPLE_RATE
from whisperq.decoding.folding import lay_out
from whisperq.evaluation.cards import Card
from whisperq.evaluation.report import Line, Subject
from whisperq.evaluation.work import Work, decoder_step, encoder_pass

# Well-fed kernels reach a third to a half of the peak. Past this many times the floor, most time is elsewhere.
OVERHEAD_FACTOR = 5

SCHEMES = ("float", "w8a8", "w4a16", "fp8")
_WEIGHT_BYTES = {"w8a8": 1, "w8a16": 1, "fp8": 1, "w4a16": 0.5 + 2 / 64}  # with a float16 scale for each group


@dataclass(frozen=True)
class Stage:
    ops: int
    bytes: int
    compute_ms: float
    memory_ms: float
    bound: Literal["compute", "memory"]
    floor_ms: float


def value_bytes(card: Card) -> int:
    return 4 if card.cpu else 2


def weight_bytes(work: Work, scheme: str, card: Card) -> float:
    wide = value_bytes(card)
    other = 1 if card.cpu and scheme in ("w8a8", "w8a16", "w4a16") else wide  # the onnx runtime's int8 head
    return (
        work.linear_weights * (wide if card.cpu and scheme == "fp8" else _WEIGHT_BYTES.get(scheme, wide))
        + work.other_weights * other
    )


def stage(work: Work, scheme: str, card: Card, clips: float, repeats: int = 1) -> Stage:
    """`clips` go through together, and share one reading of the weights."""
    integer = scheme == "w8a8" or (card.cpu and scheme in ("w8a16", "w4a16"))
    rate = card.int8_ops if integer else (scheme == "fp8" and card.fp8_ops) or card.float_ops
    compute = 1000 * repeats * clips * (work.linear_ops / rate + work.other_ops / card.float_ops)
    moved = repeats * (weight_bytes(work, scheme, card) + clips * work.cache_values * value_bytes(card))
    memory = 1000 * moved / card.bandwidth
    ops = repeats * clips * (work.linear_ops + work.other_ops)
    return Stage(
        round(ops), round(moved), compute, memory, "compute" if compute > memory else "memory", max(compute, memory)
    )


def stages(
    shape: Shape, scheme: str, card: Card, clips: int, steps: Sequence[int], frames: int = ENCODER_POSITIONS
) -> tuple[Stage, Stage]:
    """(encoder, decoder) for a batch whose sequences take `steps` each."""
    longest = max(steps)
    step = decoder_step(shape, frames, ceil(longest / 2))
    encoder = stage(encoder_pass(shape, frames, 2 * frames), scheme, card, clips)
    return encoder, stage(step, scheme, card, sum(steps) / longest, longest)


def mean_floor_ms(shape: Shape, card: Card, subject: Subject, lines: Sequence[Line]) -> float | None:
    """For the calls that a row really made, with the tokens that it really wrote."""
    if subject.scheme not in ("float", *_WEIGHT_BYTES):
        return None
    calls = defaultdict(list)
    for line in lines:
        if line.windows and line.latency_ms is not None:
            calls[line.call].append(line)
    total = 0.0
    for call in calls.values():
        windows = sum(line.windows for line in call)
        samples = round(sum(line.seconds for line in call) / windows * SAMPLE_RATE)
        steps = [(line.generated_tokens or 0) // line.windows + 1 for line in call]
        parts = stages(shape, subject.scheme, card, len(call), steps, len(lay_out(samples, subject.fold).positions))
        total += sum(part.floor_ms for part in parts) * windows / len(call)
    return total / len(calls) if calls else None
