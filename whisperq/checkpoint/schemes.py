"""What a compressed-tensors config says about each layer. An option that the runtimes would drop is refused."""

import re
from collections.abc import Collection, Iterable, Iterator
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


# `layer_schemes` judges the format, the sparsity and the rotations.
_CONFIG_KEYS = (
    *("quant_method", "config_groups", "ignore", "format", "sparsity_config", "transform_config"),
    *("quantization_status", "global_compression_ratio", "version", "run_compressed", "dequantize"),
)
_GROUP_KEYS = ("targets", "format", *ROUNDED_PARTS)
_ROUNDING_KEYS = (
    *("num_bits", "type", "symmetric", "strategy", "group_size", "block_structure", "dynamic"),
    *("actorder", "scale_dtype", "zp_dtype", "observer", "observer_kwargs"),
)
_WHY = {
    "kv_cache_scheme": ", since whisperq's runtimes do not round the cache by a checkpoint's scales",
    "output_activations": ", since whisperq's runtimes round only a layer's inputs",
}
_FORMATS = {"int": ("int-quantized", "pack-quantized"), "float": ("float-quantized",)}
_FLOAT_SCALES = ("float32", "float16", "bfloat16")


def unsupported(quantization: dict[str, Any]) -> str | None:
    """The first option of a recipe's or a checkpoint's config that cannot be run, by name and with the way out."""
    return next(_problems(quantization), None)


def _problems(quantization: dict[str, Any]) -> Iterator[str]:
    yield from _unknown(quantization, _CONFIG_KEYS)
    for group in (quantization.get("config_groups") or {}).values():
        yield from _unknown(group, _GROUP_KEYS)
        weights, activations = (group.get(part) for part in ROUNDED_PARTS)
        if activations and not weights:
            yield "`input_activations` with no `weights` is not supported. Round the weights too, on linear layers."
        if weights:
            yield from _weight_problems(weights, group.get("format"))
        if activations:
            yield from _activation_problems(activations)


def _unknown(given: dict[str, Any], known: Collection[str]) -> Iterator[str]:
    for key, value in given.items():
        if value and key not in known:
            yield f"`{key}` is not supported{_WHY.get(key, '')}. Quantize without it."


def _weight_problems(given: dict[str, Any], stored_as: str | None) -> Iterator[str]:
    weights = Rounding.read(given)
    if (weights.type, weights.bits) not in (("int", 4), ("int", 8), ("float", 8)):
        yield f"{weights.type}{weights.bits} weights are not supported. Use int4, int8 or FP8."
    yield from _shared_problems(given, "weights", ("channel", "group", "tensor", "block"), _FLOAT_SCALES)
    if weights.dynamic:
        yield "`dynamic` weights are not supported. Set it to false."
    if stored_as not in (None, "naive-quantized", *_FORMATS[weights.type]):
        yield f"`format: {stored_as}` is not supported for {weights.type} weights. Leave the format out."


def _activation_problems(given: dict[str, Any]) -> Iterator[str]:
    activations = Rounding.read(given)
    if (activations.type, activations.bits) not in (("int", 4), ("int", 8), ("float", 8)):
        yield f"{activations.type}{activations.bits} activations are not supported. Use int8 or FP8, or leave them out."
    if given.get("dynamic") == "local":
        yield "`dynamic: local` is not supported. Use `dynamic: true`, with `strategy: token` or `group`."
    if activations.dynamic:  # the runtimes keep the scales that they compute in float32
        yield from _shared_problems(given, "dynamic activations", ("token", "group", "tensor"), ("float32",))
    else:
        yield from _shared_problems(given, "static activations", ("tensor",), _FLOAT_SCALES)


def _shared_problems(
    given: dict[str, Any], part: str, strategies: Collection[str], scales: Collection[str]
) -> Iterator[str]:
    rounding = Rounding.read(given)
    yield from _unknown(given, _ROUNDING_KEYS)
    if rounding.strategy not in strategies:
        yield f"`strategy: {rounding.strategy}` is not supported for {part}. Use {' or '.join(strategies)}."
    if rounding.type == "float" and not rounding.symmetric:
        yield f"`symmetric: false` is not supported for FP8 {part}. Set it to true."
    types = {"scale_dtype": scales} | ({} if rounding.symmetric else {"zp_dtype": ("int8",)})
    for key, known in types.items():
        if given.get(key) and (name := str(given[key]).removeprefix("torch.")) not in known:
            yield f"`{key}: {name}` is not supported for {part}. Leave it out."
