"""The parts of compressed-tensors' config that the runtimes compute. Any other would be dropped, so it is refused."""

from collections.abc import Collection, Iterator
from typing import Any

from whisperq.checkpoint.schemes import ROUNDED_PARTS, Rounding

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
