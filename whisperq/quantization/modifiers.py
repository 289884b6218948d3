"""The modifiers and options that a recipe may hold, and the layers that SmoothQuant and AWQ may rescale."""

import re
from typing import Any

from whisperq.checkpoint import Shape
from whisperq.checkpoint.schemes import matches
from whisperq.errors import InputError, did_you_mean

AWQ = "AWQModifier"
SMOOTHING = (AWQ, "SmoothQuantModifier", "LogarithmicEqualizationModifier")
ENCODER_NORM = "model.encoder.layer_norm"

# Layer -> its readers. llm-compressor's own table gives the decoder's first norm to cross-attention as well.
_NORMS = {
    r"re:.*\.self_attn_layer_norm$": [rf"re:.*\.self_attn\.{part}_proj$" for part in "qkv"],
    r"re:.*\.encoder_attn_layer_norm$": [r"re:.*\.encoder_attn\.q_proj$"],
    r"re:.*\.final_layer_norm$": [r"re:.*\.fc1$"],
    ENCODER_NORM: [rf"re:.*\.encoder_attn\.{part}_proj$" for part in "kv"],
}
# SmoothQuant measures a layer's output, and here that is not what the reader sees: attention averages it first.
_VALUES = {
    rf"re:.*\.{attention}\.v_proj$": [rf"re:.*\.{attention}\.out_proj$"] for attention in ("self_attn", "encoder_attn")
}
_WAY_OUT = "Remove `mappings`, and whisperq supplies Whisper's."
AUTOROUND, CORRECTING, DISTILLING = "AutoRoundModifier", "CorrectingGPTQModifier", "QADModifier"
QUANTIZING_OPTIONS = (
    *("scheme", "config_groups", "targets", "ignore", "kv_cache_scheme", "bypass_divisibility_checks"),
    *("observer", "weight_observer", "input_observer", "output_observer"),
)
_GPTQ = (*QUANTIZING_OPTIONS, "block_size", "dampening_frac", "actorder", "batched_quantization")
_SMOOTH = ("smoothing_strength", "mappings", "ignore", "algorithm")

# Modifier -> the options that may differ from their defaults
MODIFIERS: dict[str, tuple[str, ...]] = {
    "QuantizationModifier": (*QUANTIZING_OPTIONS, "requires_calibration_data"),
    "GPTQModifier": _GPTQ,
    CORRECTING: (*QUANTIZING_OPTIONS, "dampening_frac", "correction_dampening_frac"),
    AWQ: ("mappings", "duo_scaling", "n_grid", "offload_device"),
    "SmoothQuantModifier": _SMOOTH,
    "LogarithmicEqualizationModifier": _SMOOTH,
    AUTOROUND: (*QUANTIZING_OPTIONS, "iters", "enable_torch_compile", "batch_size", "lr", "disable_opt_rtn"),
    DISTILLING: (
        *("reobserve_weights", "num_epochs", "lr", "weight_decay", "gradient_accumulation_steps", "max_grad_norm"),
        *("seed", "validation_fraction"),
    ),
}
_NO_SPARSITY = "whisperq's runtimes have no sparse kernels"
_REFUSED = {
    "SpinQuantModifier": "its rotations need RMS norms, and Whisper has LayerNorms",
    "QuIPModifier": "whisperq's runtimes do not rotate activations",
    **dict.fromkeys(["REAPPruningModifier", "MoNePruningModifier"], "it prunes experts, and Whisper has none"),
    **dict.fromkeys(["SparseGPTModifier", "WandaPruningModifier", "MagnitudePruningModifier"], _NO_SPARSITY),
    "ConstantPruningModifier": _NO_SPARSITY,
}
# llm-compressor takes any number, and fails only once it is calibrating.
_RANGES: dict[str, tuple[float, float]] = {
    "smoothing_strength": (0, 1),
    "dampening_frac": (0, 100),
    "correction_dampening_frac": (0.001, 1_000_000),
    "block_size": (1, 65_536),
    "n_grid": (4, 1_000),
}
_INPUT_OBSERVERS = ("minmax", "static_minmax", "memoryless_minmax", "mse", "memoryless_mse")
OBSERVERS = {"weights": (*_INPUT_OBSERVERS, "imatrix_mse"), "input_activations": _INPUT_OBSERVERS}


def check_modifier_name(name: str, where: str) -> None:
    if name in _REFUSED:
        raise InputError(f"{where}: {name} is not supported, since {_REFUSED[name]}. Remove it.")
    if name not in MODIFIERS:
        raise InputError(
            f"{where}: {name} is not supported.{did_you_mean(name, MODIFIERS)} Choose from {', '.join(MODIFIERS)}."
        )


def check_options(name: str, arguments: dict[str, Any], modifier: Any, where: str) -> None:
    """`modifier` is what llm-compressor made of `arguments`. The recipes that it saves spell out every default."""
    fields = type(modifier).model_fields
    for option in arguments:
        default = fields[option].get_default(call_default_factory=True) if option in fields else None
        if option not in MODIFIERS[name] and arguments[option] != default:
            raise InputError(f"{where}: {name}'s option `{option}` is not supported. Remove it.")
    for option, (least, most) in _RANGES.items():
        if option in arguments and not (
            isinstance(value := getattr(modifier, option), int | float) and least <= value <= most
        ):
            raise InputError(f"{where}: {name}'s `{option}` must be from {least} to {most:,}, not {value}.")
    for group in modifier.resolved_config.config_groups.values() if hasattr(modifier, "resolved_config") else ():
        if group.weights and group.weights.actorder in ("group", "dynamic"):
            raise InputError(
                f"{where}: `actorder: group` is not supported, since compressed-tensors can no longer save or load "
                "it. Use `actorder: weight`."
            )
        if name == CORRECTING and group.weights:
            _check_correctable(group.weights, modifier.weight_observer or group.weights.observer, where)
        for part, known in OBSERVERS.items():
            if (rounding := getattr(group, part)) and rounding.observer not in (None, *known):
                raise InputError(
                    f"{where}: `observer: {rounding.observer}` is not supported for {part}. Use {', '.join(known)}."
                )


def _check_correctable(weights: Any, observer: str | None, where: str) -> None:
    if weights.type != "int" or weights.strategy not in ("channel", "group"):
        raise InputError(f"{where}: {CORRECTING} takes integer weights by channel or by group. Use GPTQModifier.")
    if "mse" in (observer or ""):
        raise InputError(f"{where}: {CORRECTING} searches for its own scales. Remove `observer: {observer}`.")


def whisper_mappings(modifier: str) -> list[Any]:
    if modifier == AWQ:
        pairs = ((layer, own) for layer, own in (_NORMS | _VALUES).items() if layer != ENCODER_NORM)
        return [{"smooth_layer": layer, "balance_layers": [*own]} for layer, own in pairs]
    return [[[*own], layer] for layer, own in _NORMS.items()]


def check_mappings(modifier: str, mappings: Any, shape: Shape, where: str) -> None:
    """Refuses a recipe's own mappings where they would do nothing, or would change what the float model computes.

    Smoothing keeps the function only if exactly the layers that read an output are scaled, with nothing between.
    """
    readers = _readers(shape)
    modules = [name.removesuffix(".weight") for name in shape.other_tensors() if name.endswith(".weight")]
    modules += shape.linears()

    def named(entry: str) -> list[str]:
        try:
            found = [name for name in modules if matches(entry, name, name)]
        except re.error as error:
            raise InputError(f"{where}: '{entry}' in mappings is not a valid pattern ({error}).") from error
        if not found:
            raise InputError(f"{where}: '{entry}' in mappings matches no layer of this model. {_WAY_OUT}")
        return found

    for mapping in mappings if isinstance(mappings, list) else [mappings]:
        match mapping:
            case {"smooth_layer": str(source), "balance_layers": list(entries)} | [list(entries), str(source)]:
                pass
            case [str(entry), str(source)]:
                entries = [entry]
            case _:
                raise InputError(f"{where}: each of its mappings needs a layer and those that read it. {_WAY_OUT}")
        sources, given = named(source), {name for entry in entries for name in named(str(entry))}
        wanted = {name for layer in sources for name in readers.get(layer, ())}
        faults = [f"no linear layer reads {layer} directly" for layer in sources if layer not in readers]
        faults += [f"{name} reads it, and is left out" for name in sorted(wanted - given)]
        faults += [f"{name} does not read it" for name in sorted(given - wanted)]
        if faults:
            raise InputError(f"{where}: smoothing '{source}' would change the model, since {faults[0]}. {_WAY_OUT}")
        if modifier == AWQ and ENCODER_NORM in sources:  # llm-compressor would pass over it in silence
            raise InputError(f"{where}: AWQ works on one layer at a time, and all read {ENCODER_NORM}. {_WAY_OUT}")


def _readers(shape: Shape) -> dict[str, list[str]]:
    linears = shape.linears()
    modules = [*(name.removesuffix(".weight") for name in shape.other_tensors()), *linears]
    found = {}
    for pattern, entries in (_NORMS | _VALUES).items():
        candidates = [name for name in linears if any(matches(entry, name) for entry in entries)]
        for layer in (name for name in modules if matches(pattern, name)):
            block = re.match(r".*\.layers\.\d+\.|", layer)  # the encoder's last norm is in none, and feeds them all
            found[layer] = [name for name in candidates if block and name.startswith(block[0])]
    return found
