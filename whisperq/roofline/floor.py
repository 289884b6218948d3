"""The least time that a Whisper can take on some hardware. Every figure here is an estimate.

A stage takes at least as long as its arithmetic at the peak rate, and at least as long as moving its weights and
caches at the peak bandwidth. Activations, rounding and launches are taken as free.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

from whisperq.checkpoint import ENCODER_POSITIONS, Shape
from whisperq.roofline.hardware import Hardware
from whisperq.roofline.work import Work, decoder_step, encoder_pass

# Well-fed kernels reach a third to a half of the peak. Past this many times the floor, most time is elsewhere.
OVERHEAD_FACTOR = 5

SCHEMES = ("float", "w8a8", "w4a16", "fp8")
_WEIGHT_BYTES = {"w8a8": 1, "w8a16": 1, "fp8": 1, "w4a16": 0.5 + 2 / 64}  # with a float16 scale for each group
KNOWN_SCHEMES = ("float", *_WEIGHT_BYTES)


@dataclass(frozen=True)
class Stage:
    ops: int
    bytes: int
    compute_ms: float
    memory_ms: float
    bound: Literal["compute", "memory"]
    floor_ms: float


def value_bytes(hardware: Hardware) -> int:
    return 4 if hardware.cpu else 2


def weight_bytes(work: Work, scheme: str, hardware: Hardware) -> float:
    wide = value_bytes(hardware)
    other = 1 if hardware.cpu and scheme in ("w8a8", "w8a16", "w4a16") else wide  # the onnx runtime's int8 head
    linear = wide if hardware.cpu and scheme == "fp8" else _WEIGHT_BYTES.get(scheme, wide)
    return work.linear_weights * linear + work.other_weights * other


def stage(work: Work, scheme: str, hardware: Hardware, clips: float, repeats: int = 1) -> Stage:
    """`clips` go through together, and share one reading of the weights."""
    integer = scheme == "w8a8" or (hardware.cpu and scheme in ("w8a16", "w4a16"))
    rate = hardware.int8_ops if integer else (scheme == "fp8" and hardware.fp8_ops) or hardware.float_ops
    compute = 1000 * repeats * clips * (work.linear_ops / rate + work.other_ops / hardware.float_ops)
    moved = repeats * (weight_bytes(work, scheme, hardware) + clips * work.cache_values * value_bytes(hardware))
    memory = 1000 * moved / hardware.bandwidth
    ops = repeats * clips * (work.linear_ops + work.other_ops)
    return Stage(
        round(ops), round(moved), compute, memory, "compute" if compute > memory else "memory", max(compute, memory)
    )


def stages(
    shape: Shape, scheme: str, hardware: Hardware, clips: int, steps: Sequence[int], frames: int = ENCODER_POSITIONS
) -> tuple[Stage, Stage]:
    """(encoder, decoder) for a batch whose sequences take `steps` each."""
    longest = max(steps)
    step = decoder_step(shape, frames, ceil(longest / 2))
    encoder = stage(encoder_pass(shape, frames, 2 * frames), scheme, hardware, clips)
    return encoder, stage(step, scheme, hardware, sum(steps) / longest, longest)
