"""The parts of a Whisper that can each have their own width, and the recipe that gives them one."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import yaml

from whisperq.checkpoint import HEAD, Shape
from whisperq.quantization.modifiers import CORRECTING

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
