"""The least time that a Whisper can take on some hardware. Every figure here is an estimate.

A stage takes at least as long as its arithmetic at the peak rate, and at least as long as moving its weights and
caches at the peak bandwidth. Activations, rounding and launches are taken as free.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

from whisperq.checkpoint import ENCODER_POSITIONS, Shape
from whisperq.diagnose.hardware import Hardware
from whisperq.diagnose.work import Cost, decoder_step, encoder_pass

# Well-fed kernels reach a third to a half of the peak. Past this many times the floor, most time is elsewhere.
OVERHEAD_FACTOR = 5

SCHEMES = ("float", "w8a8", "w4a16", "fp8")
_WEIGHT_BYTES = {"w8a8": 1, "w8a16": 1, "fp8": 1, **dict.fromkeys(["w4a16", "w4a8"], 0.5 + 2 / 64)}  # with the scales
KNOWN_SCHEMES = ("float", *_WEIGHT_BYTES)


@dataclass(frozen=True)
class Stage:
    ops: int
    bytes: int
    compute_ms: float
    memory_ms: float
    bound: Literal["compute", "memory"]
    floor_ms: float


def _all_integers(scheme: str, hardware: Hardware) -> bool:
    """On a CPU, these schemes also have their attention and its cache in int8."""
    return hardware.cpu and scheme in ("w8a8", "w8a16", "w4a16", "w4a8")


def value_bytes(scheme: str, hardware: Hardware) -> int:
    """In the attention caches"""
    return 1 if _all_integers(scheme, hardware) else 4 if hardware.cpu else 2


def weight_bytes(work: Cost, scheme: str, hardware: Hardware) -> float:
    if hardware.cpu and scheme == "fp8":  # emulated
        return 4 * (work.linear_weights + work.other_weights)
    other = 0.5 if hardware.cpu else 2  # a CPU reads a 4-bit copy of the head
    return work.linear_weights * _WEIGHT_BYTES.get(scheme, 2) + work.other_weights * other


def stage(work: Cost, scheme: str, hardware: Hardware, clips: float, repeats: int = 1) -> Stage:
    """`clips` go through together, and share one reading of the weights."""
    other_rate = hardware.int8_ops if _all_integers(scheme, hardware) else hardware.float_ops
    rate = hardware.int8_ops if scheme == "w8a8" else (scheme == "fp8" and hardware.fp8_ops) or other_rate
    compute = 1000 * repeats * clips * (work.linear_ops / rate + work.other_ops / other_rate)
    cache = clips * work.cache_values * value_bytes(scheme, hardware)
    moved = repeats * (weight_bytes(work, scheme, hardware) + cache)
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
