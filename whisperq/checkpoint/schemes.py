"""What a compressed-tensors config says about each layer."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from whisperq.errors import InputError

FLOAT = "float"
ROUNDED_PARTS = ("weights", "input_activations")  # of a group in the config
EXPECTED_FORMATS = ("int-quantized", "pack-quantized", "float-quantized", "naive-quantized", "mixed-precision", "dense")


@dataclass(frozen=True)
class Rounding:
    """How weights or activations are rounded, in compressed-tensors' words."""

    bits: int
    type: str  # int or float
    strategy: str  # tensor, channel, group, block or token
    symmetric: bool = True
    dynamic: bool = False
    group_size: int | None = None
    block: tuple[int, int] | None = None

    @property
    def one_scale_a_row(self) -> bool:
        return self.strategy in ("channel", "tensor")

    def fits_blocks(self, size: int) -> bool:
        """Whether each run of `size` weights has one scale."""
        return self.one_scale_a_row or (self.group_size or 1) % size == 0

    @classmethod
    def read(cls, args: dict[str, Any]) -> "Rounding":
        group = args.get("group_size")
        strategy = args.get("strategy") or ("tensor" if group is None else "channel" if group == -1 else "group")
        block = args.get("block_structure")
        return cls(
            bits=args.get("num_bits", 8),
            type=args.get("type", "int"),
            strategy=strategy,
            symmetric=args.get("symmetric", True),
            dynamic=bool(args.get("dynamic")),
            group_size=group if strategy == "group" else None,
            block=(block[0], block[1]) if block else None,
        )


@dataclass(frozen=True)
class Scheme:
    weights: Rounding
    activations: Rounding | None

    @property
    def name(self) -> str:
        weights, activations = self.weights, self.activations
        if weights.type == "float":
            inputs = "a16" if not activations else "" if activations.type == "float" else f"a{activations.bits}"
            return f"fp{weights.bits}{inputs}"
        inputs = f"{'fp' * (activations.type == 'float')}{activations.bits}" if activations else "16"
        return f"w{weights.bits}a{inputs}" + ("" if weights.symmetric else "-asym")


def matches(entry: str, name: str, kind: str = "Linear") -> bool:
    """compressed-tensors' rule for `targets` and `ignore`: a module's name, its class, or a `re:` pattern."""
    if entry.startswith("re:"):
        return re.match(entry.removeprefix("re:"), name) is not None
    return entry in (name, kind)


def layer_schemes(config: dict[str, Any], names: Iterable[str]) -> dict[str, Scheme]:
    """The scheme of each linear layer that has one."""
    quantization = config.get("quantization_config")
    if not quantization:
        return {}
    method = quantization.get("quant_method")
    if method != "compressed-tensors":
        raise InputError(f"This model is quantized with {method}. whisperq reads float and compressed-tensors weights.")
    sparse = (quantization.get("sparsity_config") or {}).get("format", "dense") != "dense"
    if quantization.get("format", "dense") not in EXPECTED_FORMATS or sparse or quantization.get("transform_config"):
        raise InputError(
            f"This model's format ({quantization.get('format')}, or its sparsity or rotations) is not supported. "
            "Use integer or FP8 weights, as the recipes w8a8, w4a16 and fp8 make."
        )
    targets: dict[str, Scheme | None] = {}
    for group in (quantization.get("config_groups") or {}).values():
        weights, activations = (group.get(part) and Rounding.read(group[part]) for part in ROUNDED_PARTS)
        targets |= dict.fromkeys(group["targets"], Scheme(weights, activations or None) if weights else None)

    # An exact name wins over a pattern, and a pattern over a class.
    ranked = sorted(targets, key=lambda entry: (entry == "Linear", entry.startswith("re:"), entry))
    schemes = {}
    for name in names:
        ignored = any(matches(entry, name) for entry in quantization.get("ignore") or ())
        if not ignored and (scheme := next((targets[entry] for entry in ranked if matches(entry, name)), None)):
            schemes[name] = scheme
    return schemes
