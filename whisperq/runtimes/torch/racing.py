"""Choosing between torch's product and whisperq's Triton kernel, on the card itself, as a model loads."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch

from whisperq.checkpoint import HEAD, Weights
from whisperq.checkpoint.weights import round_rows
from whisperq.errors import first_line
from whisperq.runtimes.torch.linear import EightBit, Int8Weights
from whisperq.runtimes.torch.network import Network
from whisperq.system.cache import CachedFolder, cache_folder
from whisperq.system.files import read_json, write_json
from whisperq.system.progress import log

_CHECKED_ROWS = (1, 33, 1500)  # one for each of the kernel's tiles
_RACED_ROWS = {False: (1, 32), True: (1500, 12_000)}  # by whether the layer sees whole windows
# Of a row's length. Both sides get the same rounded inputs, and an H100 sums FP8 products with few bits.
MOST_ERROR = 0.01
_LEAST_SPEEDUP = 1.02


@dataclass(frozen=True)
class Race:
    error: float | None = None  # against float32 arithmetic
    speedup: float | None = None  # over torch's product alone, before its scales; None where the kernel was wrong
    failure: str | None = None

    @property
    def won(self) -> bool:
        return (self.speedup or 0) >= _LEAST_SPEEDUP


def choose_kernels(network: Network, weights: Weights) -> dict[str, Race]:
    """Switches each layer whose kind has won. The head of a quantized model becomes int8 where that wins."""
    float_head = weights.schemes and HEAD not in weights.schemes
    head = Int8Weights(round_rows(weights.head()), network.target) if float_head else None
    races: dict[str, Race] = {}
    for layer in (each for each in (*network.modules(), head) if isinstance(each, EightBit)):
        name = f"{type(layer).__name__} {layer.outputs}x{layer.inputs}, {'windows' if layer.many_rows else 'tokens'}"
        if name not in races:
            with torch.cuda.device_of(layer.weight):  # Triton times, and empties the cache of, the current card
                races[name] = _remembered(name, layer)
                for rows in _CHECKED_ROWS if races[name].won else ():  # so that no tile is built during a call
                    layer.in_triton(*layer.round(_noise(layer, rows)))
        layer.fused = races[name].won
    if head and head.fused:
        network.head = head
    return races


def _remembered(name: str, layer: EightBit) -> Race:
    """So that all the processes of an evaluation use the same kernels."""

    def build(folder: Path) -> None:
        write_json(folder / "race.json", asdict(_race(layer)))

    card = torch.cuda.get_device_name(layer.weight.device) if layer.weight.is_cuda else None
    try:
        return Race(
            **read_json(CachedFolder("races", name, card, packages=["torch", "triton"]).get(build) / "race.json")
        )
    except Exception as error:  # Triton may be missing, or unable to compile for this card
        log.warning("Triton's product cannot run for %s (%s). torch's is used.", name, first_line(error))
        return Race(failure=first_line(error))


@torch.no_grad()
def _race(layer: EightBit) -> Race:
    from filelock import FileLock

    error = max(kernel_error(layer, rows) for rows in _CHECKED_ROWS)
    if error > MOST_ERROR:
        return Race(error)
    speedups = []
    with FileLock(cache_folder() / "races" / "card.lock"):  # two races at once would spoil each other
        for rows in _RACED_ROWS[layer.many_rows]:
            inputs = layer.round(_noise(layer, rows))
            speedups.append(_milliseconds(layer.rival(*inputs)) / _milliseconds(partial(layer.in_triton, *inputs)))
    return Race(error, geometric_mean(speedups))


def kernel_error(layer: EightBit, rows: int) -> float:
    """Of the Triton kernel, against float32 arithmetic on the same rounded inputs."""
    rounded, row_scales = layer.round(_noise(layer, rows))
    sums = rounded.float() @ layer.weight.float().t() * layer.scales
    expected = layer.biased(sums if row_scales is None else sums * row_scales)
    return worst_error(layer.in_triton(rounded, row_scales), expected)


def worst_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """In any row, as a share of that row's length. Anything that is not a number counts as 1."""
    return float(((found - expected).norm(dim=1) / expected.norm(dim=1)).nan_to_num(1, 1).max())


def _noise(layer: EightBit, rows: int) -> torch.Tensor:
    generator = torch.Generator(layer.weight.device).manual_seed(0)
    return torch.randn(rows, layer.inputs, generator=generator, device=generator.device, dtype=layer.target.dtype)


def _milliseconds(work: Callable[[], object]) -> float:
    from triton.testing import do_bench

    return float(do_bench(work, warmup=5, rep=25, return_mode="median"))  # it empties the card's cache for each call
