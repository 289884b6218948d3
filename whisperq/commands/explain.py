"""The `explain` job: what quantization could save on a card, before anyone rents it."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from whisperq.audio.waveform import WINDOW_SECONDS
from whisperq.checkpoint.locate import full_name
from whisperq.diagnose.estimates import TOKENS_A_SECOND, WINDOW_TOKENS, Estimate, Explanation, diagnose, estimate
from whisperq.diagnose.floor import SCHEMES
from whisperq.diagnose.hardware import GPU_BATCH_SIZES, THIS_MACHINE, Hardware, find_hardware
from whisperq.diagnose.work import find_shape
from whisperq.errors import InputError, check_not_negative, check_positive
from whisperq.evaluation.loads import plan_loads
from whisperq.options import PathLike, Placement, RunOptions


def explain(
    model: PathLike,
    gpu: str | Iterable[str] = THIS_MACHINE,
    *,
    price_per_hour: float | Iterable[float] | None = None,
    measured_ms: float | None = None,
    batch_size: int | Iterable[int] = GPU_BATCH_SIZES,
    tokens: int = 30,
    threads: int | None = None,
) -> Explanation:
    """Estimates from the model's config alone, for clips that produce `tokens` each and for full windows of speech.

    Several cards, as a list or with commas, take a price each. `measured_ms` is a time on the first.
    """
    check_positive(measured_ms=measured_ms, tokens=tokens)
    Placement(threads=threads)  # for its refusals
    check_not_negative(measured_ms=measured_ms)
    sizes = [load.batch_size for load in plan_loads(batch_size)]
    shape = find_shape(model)
    if tokens > shape.text_positions:
        raise InputError(f"--tokens is {tokens}, and this model writes at most {shape.text_positions} for a window.")
    cards = _priced(gpu.split(",") if isinstance(gpu, str) else list(gpu), price_per_hour, threads)

    def estimates(count: int, seconds: float) -> tuple[Estimate, ...]:
        cases = product(cards, sizes, SCHEMES)
        return tuple(estimate(shape, scheme, card, size, count, seconds) for card, size, scheme in cases)

    clips = estimates(tokens, min(WINDOW_SECONDS, tokens / TOKENS_A_SECOND))
    return Explanation(
        model=str(full_name(model)),
        card=cards[0],
        cards=cards,
        tokens=tokens,
        schemes=clips,
        full_windows=estimates(WINDOW_TOKENS, WINDOW_SECONDS),
        diagnosis=diagnose(list(clips[: len(SCHEMES)]), cards[0], measured_ms) if measured_ms else None,
    )


def _priced(names: list[str], given: float | Iterable[float] | None, threads: int | None) -> tuple[Hardware, ...]:
    prices = [None] * len(names) if given is None else list(given) if isinstance(given, Iterable) else [given]
    if len(prices) != len(names):
        raise InputError(f"--price-per-hour has {len(prices)} price(s) for {len(names)} card(s). Give one for each.")
    for price in prices:
        RunOptions(price_per_hour=price)  # for its refusals
    cards = [find_hardware(name.strip(), threads) for name in names]
    if not cards or len({card.name for card in cards}) < len(cards):
        raise InputError("--gpu takes each card once, as in --gpu a100,h100.")
    return tuple(replace(card, price_per_hour=price) for card, price in zip(cards, prices, strict=True))
