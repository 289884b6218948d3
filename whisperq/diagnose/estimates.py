"""What quantization could save on some hardware, by estimate."""

from dataclasses import dataclass

from whisperq.checkpoint import Shape
from whisperq.diagnose.floor import OVERHEAD_FACTOR, Stage, stages, value_bytes, weight_bytes
from whisperq.diagnose.hardware import Hardware
from whisperq.diagnose.work import decoder_step, encoder_pass
from whisperq.errors import InputError

TOKENS_A_SECOND = 3  # of conversation
WINDOW_TOKENS = 100  # for 30 s of it, with the timestamps


@dataclass(frozen=True)
class Estimate:
    """For one batch on one card, with no folding or merging."""

    card: str
    scheme: str
    batch_size: int
    kernels: str  # native, weight-only or emulated
    encoder: Stage
    decoder: Stage
    floor_ms: float
    max_saving_ms: float  # float's floor less this one
    max_speedup: float  # float's floor over this one
    max_rtfx: float  # hours of audio an hour
    min_cost: float | None  # of 1,000 hours of audio, where the card has a price
    weight_bytes: int
    cache_bytes: int
    fits: bool | None


@dataclass(frozen=True)
class Diagnosis:
    """What the estimate says about a time that the user measured for float, at the smallest batch size."""

    measured_ms: float
    untouchable_ms: float
    overhead_bound: bool
    advice: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    format_version: int = 1
    estimate: bool = True  # nothing here was measured on the model
    model: str
    card: Hardware  # the first, which `diagnosis` is about
    cards: tuple[Hardware, ...]
    tokens: int
    schemes: tuple[Estimate, ...]  # for short clips, of `tokens` each
    full_windows: tuple[Estimate, ...]  # the same for the windows of a long recording
    diagnosis: Diagnosis | None


def estimate(shape: Shape, scheme: str, hardware: Hardware, size: int, tokens: int, seconds: float) -> Estimate:
    encoder, decoder = stages(shape, scheme, hardware, size, [tokens] * size)
    floor = encoder.floor_ms + decoder.floor_ms
    float_floor = sum(stage.floor_ms for stage in stages(shape, "float", hardware, size, [tokens] * size))
    step = decoder_step(shape, length=tokens)
    weights = round(weight_bytes(encoder_pass(shape), scheme, hardware) + weight_bytes(step, scheme, hardware))
    cache = size * step.cache_values * value_bytes(scheme, hardware)
    kernels = "native" if scheme != "fp8" or hardware.fp8_ops else "emulated" if hardware.cpu else "weight-only"
    fits = weights + cache < hardware.memory_bytes if hardware.memory_bytes else None
    rtfx = 1000 * size * seconds / floor
    gains = (
        float_floor - floor,
        float_floor / floor,
        rtfx,
        hardware.price_per_hour and 1000 * hardware.price_per_hour / rtfx,
    )
    return Estimate(hardware.name, scheme, size, kernels, encoder, decoder, floor, *gains, weights, cache, fits)


def diagnose(estimates: list[Estimate], hardware: Hardware, measured: float) -> Diagnosis:
    plain, best = estimates[0], max(estimates, key=lambda estimate: estimate.max_saving_ms)
    if measured < plain.floor_ms:
        raise InputError(
            f"--measured-ms {measured:g} is under float's floor of {plain.floor_ms:.1f} ms at batch size "
            f"{plain.batch_size}. Give the time of a whole batch, and check --tokens, --batch-size and --gpu."
        )
    bound = measured > OVERHEAD_FACTOR * plain.floor_ms
    untouchable = measured - best.max_saving_ms
    text = (
        f"Of your {measured:g} ms, quantization could save {best.max_saving_ms:.1f} at peak rates ({best.scheme}), and "
        f"cannot touch about {untouchable:.0f} ({untouchable / measured:.0%}). "
    )
    if not bound:
        text += (
            f"You are within {measured / plain.floor_ms:.1f}x of the floor, so the hardware sets the pace. "
            f"Real kernels run under the peak, and save more in proportion: up to "
            f"{best.max_saving_ms / plain.floor_ms:.0%} of their time. Try {best.scheme} first, with whisperq compare."
        )
    elif hardware.cpu:
        text += f"You are at {measured / plain.floor_ms:.0f}x the floor. Try --runtime onnx first, then --fold 16."
    else:
        text += (
            f"You are at {measured / plain.floor_ms:.0f}x the floor, so the time is overhead: kernel launches, "
            "scheduling, and features computed on the CPU. Try larger batches first. For one clip at a time, try "
            "--runtime torch, which runs the encoder too as a CUDA graph. Quantize after that."
        )
    return Diagnosis(measured, untouchable, bound, text)
