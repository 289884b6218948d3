"""The modifiers and options that a recipe may hold. What is not listed is refused, so a new one has to be tried."""

from typing import Any

from whisperq.errors import InputError, did_you_mean
from whisperq.quantization.mappings import AWQ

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
