"""The `explain` job: what quantization could save on a card, before anyone rents it."""

from collections.abc import Iterable

from whisperq.errors import InputError, check_not_negative, check_positive
from whisperq.evaluation.loads import plan_loads
from whisperq.options import PathLike, Placement
from whisperq.roofline.estimates import Explanation, diagnose, estimate
from whisperq.roofline.floor import SCHEMES
from whisperq.roofline.hardware import GPU_BATCH_SIZES, THIS_MACHINE, find_hardware
from whisperq.roofline.shapes import find_shape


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
    check_positive(measured_ms=measured_ms, tokens=tokens)
    Placement(threads=threads)  # for its refusals
    check_not_negative(measured_ms=measured_ms)
    sizes = [load.batch_size for load in plan_loads(batch_size)]
    shape = find_shape(model)
    if tokens > shape.text_positions:
        raise InputError(f"--tokens is {tokens}, and this model writes at most {shape.text_positions} for a window.")
    hardware = find_hardware(gpu, threads)
    estimates = [estimate(shape, scheme, hardware, size, tokens) for size in sizes for scheme in SCHEMES]
    diagnosis = diagnose(estimates[: len(SCHEMES)], hardware, measured_ms) if measured_ms else None
    return Explanation(model=str(model), card=hardware, tokens=tokens, schemes=tuple(estimates), diagnosis=diagnosis)
