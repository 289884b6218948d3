"""The parts of a Whisper that can each have their own width, and choosing 4, 8 or 16 bits for each."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import yaml

from whisperq.checkpoint import ENCODER_POSITIONS, HEAD, Checkpoint, Shape
from whisperq.diagnose.floor import stage
from whisperq.diagnose.hardware import Hardware
from whisperq.diagnose.work import Cost
from whisperq.errors import InputError
from whisperq.evaluation.screening import MILLINATS_A_POINT
from whisperq.options import Budget, SearchOptions
from whisperq.quantization.modifiers import CORRECTING
from whisperq.quantization.recipes import AUTO, Recipe, parse_recipe
from whisperq.scoring.verdict import default_budget

BITS = (4, 8, 16)  # W4A16, W8A8 and float
GROUP_SIZE = 64

_INTEGERS = {"type": "int", "symmetric": True}
_GROUPED = {"strategy": "group", "group_size": GROUP_SIZE}
_SCHEMES: dict[int, dict[str, Any]] = {
    4: {"weights": {"num_bits": 4, **_INTEGERS, **_GROUPED}},
    8: {
        "weights": {"num_bits": 8, **_INTEGERS, "strategy": "channel"},
        "input_activations": {"num_bits": 8, **_INTEGERS, "strategy": "token", "dynamic": True},
    },
}
# vLLM fuses an attention's projections, so they have to share a scheme.
_PATTERNS = {"self_attn": r"self_attn\.\w+_proj", "encoder_attn": r"encoder_attn\.\w+_proj", "mlp": "fc[12]"}
_HEADER_BYTES = 150  # of a tensor's entry in a safetensors file, at most


@dataclass(frozen=True)
class Block:
    stack: str  # encoder or decoder
    layer: int
    part: str  # self_attn, encoder_attn or mlp
    linears: tuple[tuple[str, int, int], ...]  # module name, outputs, inputs

    @property
    def name(self) -> str:
        return f"{self.stack}.{self.layer}.{self.part}"

    def size_bytes(self, bits: int) -> int:
        """Scales are float16. Packed weights come with a third tensor, for their shape."""
        total = 0
        for _, outputs, inputs in self.linears:
            scales, tensors = {4: (inputs // GROUP_SIZE, 3), 8: (1, 2), 16: (0, 1)}[bits]
            total += outputs * (inputs * bits // 8 + 2 * scales) + tensors * _HEADER_BYTES
        return total


def blocks_of(shape: Shape) -> list[Block]:
    grouped = defaultdict(list)
    for name, size in shape.linears().items():
        _, stack, _, layer, part, *_ = name.split(".")
        grouped[stack, int(layer), "mlp" if part.startswith("fc") else part].append((name, *size))
    return [Block(*key, tuple(linears)) for key, linears in grouped.items()]


def checkpoint_bytes(shape: Shape, widths: Mapping[Block, int], tied: bool) -> int:
    """An upper bound on the weight file, within a few kB."""
    others = [*shape.other_tensors().values(), *([] if tied else [(shape.vocabulary, shape.width)])]
    fixed = sum(2 * prod(size) + _HEADER_BYTES for size in others)
    return fixed + sum(block.size_bytes(bits) for block, bits in widths.items())


def recipe_text(widths: Mapping[Block, int]) -> str:
    """A float block is one that no group targets: vLLM would not recognise it in `ignore`."""
    groups = {
        f"group_{bits}_bits": {"targets": targets, **scheme}
        for bits, scheme in _SCHEMES.items()
        if (targets := _patterns([block for block, chosen in widths.items() if chosen == bits]))
    }
    stage = {"quantization_modifiers": {CORRECTING: {"config_groups": groups, "ignore": [HEAD]}}}
    content = yaml.safe_dump({"calibration": "varied", "quantization_stage": stage}, sort_keys=False)
    return f"# The patterns match both transformers' and vLLM's module names. Layers in no group stay float.\n{content}"


def _patterns(blocks: list[Block]) -> list[str]:
    layers = defaultdict(list)
    for block in blocks:
        layers[block.stack, block.part].append(str(block.layer))
    return [
        rf"re:.*\.{stack}\.layers\.({'|'.join(numbers)})\.(.*\.)?{_PATTERNS[part]}$"
        for (stack, part), numbers in layers.items()
    ]


OBJECTIVES = ("speed", "size")

# Plain rounding's divergence that the search allows for each point of the WER budget: a rule of thumb.
_SCHEME_NAMES = {4: "w4a16", 8: "w8a8", 16: "float"}
_TOKENS = 30  # of a typical clip

Sensitivity = Mapping[Block, Mapping[int, float]]


@dataclass(frozen=True)
class Goal:
    objective: str
    max_bytes: float | None
    max_millinats: float

    @classmethod
    def of(cls, base: Checkpoint, options: SearchOptions, budget: Budget) -> "Goal":
        """Refuses what no search could reach."""
        objective, max_size = options.objective, options.max_size
        if objective not in (None, *OBJECTIVES):
            raise InputError(f"--objective must be {' or '.join(OBJECTIVES)}, not '{objective}'.")
        if odd := [inputs for _, inputs in base.shape.linears().values() if inputs % GROUP_SIZE]:
            raise InputError(f"--recipe auto uses groups of {GROUP_SIZE}, and a layer has {odd[0]} inputs. Use w8a8.")
        most = None if max_size is None else parse_size(max_size)
        least = checkpoint_bytes(base.shape, dict.fromkeys(blocks_of(base.shape), 4), base.weights.tied)
        if most is not None and most < least:
            raise InputError(
                f"No recipe meets --max-size {most / 1e6:g} MB. The nearest is w4a16, with every block in 4 bits: "
                f"{np.ceil(least / 1e5) / 10} MB. Raise the limit, or `export` that, which also rounds the embedding."
            )
        points = default_budget(None) if budget.max_wer_increase is None else budget.max_wer_increase
        return cls(objective or OBJECTIVES[0], most, points * MILLINATS_A_POINT)

    def heading(self, device: str) -> str:
        """The first line of a recipe that was found for this goal."""
        size = f", within {self.max_bytes:.0f} bytes" if self.max_bytes else ""
        return f"# Found for {self.objective} on {device}, within {self.max_millinats:g} millinats{size}.\n"


@dataclass(frozen=True)
class Plan:
    widths: Mapping[Block, int]
    size_bytes: int
    estimated_ms: float  # the floor of the linear layers alone
    estimated_millinats: float  # the sum of the blocks' own

    @property
    def summary(self) -> str:
        counts = {bits: sum(chosen == bits for chosen in self.widths.values()) for bits in BITS}
        return ", ".join(f"{count} block(s) in {bits} bits" for bits, count in counts.items() if count)

    def recipe(self, shape: Shape, heading: str = "") -> Recipe:
        return parse_recipe(AUTO, heading + recipe_text(self.widths), shape, "The recipe that was found")


def parse_size(size: str | float) -> float:
    """In bytes. A bare number is in MB."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmg])(i?)b?|(b))?", str(size).strip().lower())
    if not found:
        raise InputError(f"--max-size '{size}' is not a size. Write it as 90MB or 1.2GB.")
    number, prefix, binary, plain = found.groups()
    return float(number) * (1024 if binary else 1000) ** (0 if plain else "kmg".index(prefix or "m") + 1)


def trade_offs(base: Checkpoint, sensitivity: Sensitivity, hardware: Hardware) -> list[Plan]:
    """Plans that are best at some exchange rate between time, size and divergence. Each block's share adds up."""
    blocks = list(sensitivity)
    # Each [blocks, widths]
    times = np.array([[_floor_ms(block, bits, hardware) for bits in BITS] for block in blocks])
    sizes = np.array([[block.size_bytes(bits) for bits in BITS] for block in blocks])
    losses = np.array([[sensitivity[block][bits] for bits in BITS] for block in blocks])
    choices = set()
    for share in (0, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 1):  # of size, in the cost
        costs = share * sizes / sizes.sum() + (1 - share) * times / times.sum()
        for price in (0, *np.geomspace(1e-4, 1e6, 600) / max(losses.sum(), 1e-9)):
            choices.add(tuple((costs + price * losses).argmin(1)))
    plans = []
    for choice in sorted(choices - {(BITS.index(16),) * len(blocks)}):
        widths, taken = {block: BITS[i] for block, i in zip(blocks, choice, strict=True)}, (range(len(blocks)), choice)
        size = checkpoint_bytes(base.shape, widths, base.weights.tied)
        plans.append(Plan(widths, size, float(times[taken].sum()), float(losses[taken].sum())))
    return plans


def choose(plans: list[Plan], goal: Goal, max_millinats: float) -> Plan:
    """Where none that fits is accurate enough, the most accurate that fits."""
    fitting = [plan for plan in plans if goal.max_bytes is None or plan.size_bytes <= goal.max_bytes]
    allowed = max(max_millinats, min(plan.estimated_millinats for plan in fitting))

    def cost(plan: Plan) -> tuple[float, float]:
        return plan.size_bytes if goal.objective == "size" else round(plan.estimated_ms, 9), plan.estimated_millinats

    return min((plan for plan in fitting if plan.estimated_millinats <= allowed), key=cost)


def _floor_ms(block: Block, bits: int, hardware: Hardware) -> float:
    """For one clip. Cross-attention's keys and values belong to the encoder's pass."""
    total = 0.0
    for name, outputs, inputs in block.linears:
        once = block.stack == "encoder" or name.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))
        rows, repeats = (ENCODER_POSITIONS, 1) if once else (1, _TOKENS)
        work = Cost(2 * rows * outputs * inputs, 0, outputs * inputs, 0, 0)
        total += stage(work, _SCHEME_NAMES[bits], hardware, 1, repeats).floor_ms
    return total
