"""The `explain` job: what quantization could save on a card, before anyone rents it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from whisperq.checkpoint import read_whisper_config
from whisperq.checkpoint.locate import locate
from whisperq.checkpoint.shape import Shape
from whisperq.errors import InputError, check_not_negative, check_positive, did_you_mean
from whisperq.evaluation.cards import CARDS, Card, measure_cpu, measure_gpu
from whisperq.evaluation.loads import GPU_BATCH_SIZES, plan_loads
from whisperq.evaluation.roofline import OVERHEAD_FACTOR, SCHEMES, Stage, stages, value_bytes, weight_bytes
from whisperq.evaluation.shapes import STANDARD_SHAPES
from whisperq.evaluation.work import decoder_step, encoder_pass
from whisperq.files import PathLike
from whisperq.machine import check_torch_device, default_threads, gpu_name

THIS_MACHINE = "this"


@dataclass(frozen=True)
class Estimate:
    """For one batch."""

    scheme: str
    batch_size: int
    kernels: str  # native, weight-only or emulated
    encoder: Stage
    decoder: Stage
    floor_ms: float
    max_saving_ms: float  # float's floor less this one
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
    card: Card
    tokens: int
    schemes: tuple[Estimate, ...]
    diagnosis: Diagnosis | None


def explain(
    model: PathLike,
    gpu: str = THIS_MACHINE,
    *,
    measured_ms: float | None = None,
    batch_size: int | Iterable[int] = GPU_BATCH_SIZES,
    tokens: int = 30,
    threads: int | None = None,
) -> Explanation:
    """Estimates from the model's config alone, for clips that produce `tokens` each."""
    check_positive(measured_ms=measured_ms, tokens=tokens, threads=threads)
    check_not_negative(measured_ms=measured_ms)
    sizes = [load.batch_size for load in plan_loads(batch_size)]
    shape = find_shape(model)
    if tokens > shape.text_positions:
        raise InputError(f"--tokens is {tokens}, and this model writes at most {shape.text_positions} for a window.")
    card = _find_card(gpu, threads)
    estimates = [_estimate(shape, scheme, card, size, tokens) for size in sizes for scheme in SCHEMES]
    diagnosis = _diagnose(estimates[: len(SCHEMES)], card, measured_ms) if measured_ms else None
    return Explanation(model=str(model), card=card, tokens=tokens, schemes=tuple(estimates), diagnosis=diagnosis)


def find_shape(model: PathLike) -> Shape:
    if not Path(model).is_dir() and str(model) in STANDARD_SHAPES:
        return STANDARD_SHAPES[str(model)]
    folder, _ = locate(model, config_only=True)
    return Shape.read(read_whisper_config(model, folder), folder)


def _find_card(gpu: str, threads: int | None) -> Card:
    names, gpu = [*CARDS, THIS_MACHINE, "cpu"], gpu.lower()
    if gpu not in names:
        raise InputError(
            f"There are no figures for '{gpu}'.{did_you_mean(gpu, names)} Choose from: {', '.join(names)}."
        )
    if gpu in CARDS:
        return CARDS[gpu]
    if gpu == "cpu" or gpu_name() is None:
        return measure_cpu(threads or default_threads())
    check_torch_device("cuda")
    return measure_gpu()


def _estimate(shape: Shape, scheme: str, card: Card, size: int, tokens: int) -> Estimate:
    encoder, decoder = stages(shape, scheme, card, size, [tokens] * size)
    floor = encoder.floor_ms + decoder.floor_ms
    float_floor = sum(stage.floor_ms for stage in stages(shape, "float", card, size, [tokens] * size))
    step = decoder_step(shape, length=tokens)
    weights = round(weight_bytes(encoder_pass(shape), scheme, card) + weight_bytes(step, scheme, card))
    cache = size * step.cache_values * value_bytes(card)
    kernels = "native" if scheme != "fp8" or card.fp8_ops else "emulated" if card.cpu else "weight-only"
    fits = weights + cache < card.memory_bytes if card.memory_bytes else None
    return Estimate(scheme, size, kernels, encoder, decoder, floor, float_floor - floor, weights, cache, fits)


def _diagnose(estimates: list[Estimate], card: Card, measured: float) -> Diagnosis:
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
    elif card.cpu:
        text += f"You are at {measured / plain.floor_ms:.0f}x the floor. Try --runtime onnx first, then --fold 16."
    else:
        text += (
            f"You are at {measured / plain.floor_ms:.0f}x the floor, so the time is overhead: kernel launches, "
            "scheduling, and features computed on the CPU. Try larger batches first. For one clip at a time, try "
            "--runtime torch, which runs the encoder too as a CUDA graph. Quantize after that."
        )
    return Diagnosis(measured, untouchable, bound, text)
