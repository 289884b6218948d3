"""llm-compressor YAML recipes: finding one, and checking it against the model before any work."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from whisperq.checkpoint import HEAD, Shape
from whisperq.checkpoint.schemes import Scheme, layer_schemes, matches
from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError, did_you_mean, first_line
from whisperq.options import PathLike
from whisperq.runtimes import RUNTIMES
from whisperq.system.files import shipped
from whisperq.system.limits import YAML_BYTES, check_size, check_yaml
from whisperq.system.progress import log

DEFAULT_RECIPES = ("w8a8", "w4a16", "fp8")
AUTO = "auto"

# Names from recipes written for language models
_OTHER_NAMES = {"lm_head": HEAD, "o_proj": "out_proj", "up_proj": "fc1", "gate_proj": "fc1", "down_proj": "fc2"}
_QUANTIZING_KEYS = ("scheme", "config_groups")


@dataclass(frozen=True)
class Recipe:
    name: str
    text: str  # YAML, as it is run
    needs_data: bool
    stock: bool  # calibrated as the stock GPTQ script does: on whole windows, with the data's text capitalized
    schemes: dict[str, Scheme] = field(compare=False)  # of the layers that it quantizes

    def text_source(self, asked: str) -> str:
        return "capitalized" if self.stock else asked


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}


def is_auto(recipe: PathLike) -> bool:
    return str(recipe).lower() == AUTO


def load_recipe(recipe: PathLike, shape: Shape) -> Recipe:
    """`recipe` is a shipped recipe's name, or the path of a YAML file."""
    known = shipped_recipes()
    path = known.get(str(recipe).lower(), Path(recipe).expanduser())
    if not path.is_file():
        raise InputError(
            f"There is no recipe '{recipe}'.{did_you_mean(str(recipe), [*known, AUTO])} "
            f"Choose from {', '.join(known)}, {AUTO}, or give the path of an llm-compressor YAML file."
        )
    check_size(path, YAML_BYTES, "Check that it is a recipe.")
    try:
        text = "".join(f"{line}\n" for _, line in read_lines(path))
        check_yaml(text, str(path))
        yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from error
    return parse_recipe(path.stem, text, shape, f"Recipe {recipe}")


def parse_recipe(name: str, text: str, shape: Shape, where: str) -> Recipe:
    content = yaml.safe_load(text)
    modifiers = list(_modifier_arguments(content))
    quantizing = [arguments for arguments in modifiers if any(key in arguments for key in _QUANTIZING_KEYS)]
    if not quantizing:
        raise InputError(
            f"{where} quantizes nothing. It needs NAME_stage > NAME_modifiers > a modifier with a scheme or "
            f"config_groups, as in {shipped_recipes()['w8a8']}."
        )
    for arguments in modifiers:
        _check_names(arguments, shape, where)
    if any([_spare_head(arguments, where) for arguments in quantizing]):  # noqa: C419 (each call has to run)
        text = yaml.safe_dump(content, sort_keys=False)
    if (style := content.get("calibration")) not in (None, "stock"):
        raise InputError(f"{where}: `calibration` can only be `stock`, not {style!r}. Data is chosen by --calibration.")
    needs_data, saved = _check_with_llm_compressor(text, shape, where)
    schemes = layer_schemes({"quantization_config": saved}, shape.linears())
    return Recipe(name, text, needs_data, style == "stock", schemes)


def _modifier_arguments(content: Any) -> Iterator[dict[str, Any]]:
    def sections(parent: Any, pattern: str) -> list[dict[str, Any]]:
        items = parent.items() if isinstance(parent, dict) else ()
        return [value for key, value in items if re.fullmatch(pattern, str(key)) and isinstance(value, dict)]

    for stage in sections(content, r".*_stage(_\d+)?"):
        for group in sections(stage, r".*_modifiers"):
            yield from sections(group, r".*")


def _entries(value: Any) -> list[str]:
    return [] if value is None else [str(entry) for entry in (value if isinstance(value, list) else [value])]


def _targets(arguments: dict[str, Any]) -> list[str]:
    groups, scheme = arguments.get("config_groups"), arguments.get("scheme")
    if isinstance(groups, dict):  # a group is a scheme with targets, or a preset's name with a list
        lists = [group.get("targets") if isinstance(group, dict) else group for group in groups.values()]
    else:
        lists = list(scheme.values()) if isinstance(scheme, dict) else []
    return [entry for value in (*lists, arguments.get("targets")) for entry in _entries(value)] or ["Linear"]


def _check_names(arguments: dict[str, Any], shape: Shape, where: str) -> None:
    linears = dict.fromkeys([*shape.linears(), HEAD], "Linear")
    others = {name.rpartition(".")[0] for name in shape.other_tensors()} - set(linears)
    kinds = {name: "Conv1d" if "conv" in name else "Embedding" if "embed" in name else "LayerNorm" for name in others}
    quantizing = any(key in arguments for key in _QUANTIZING_KEYS)
    checks = [("ignore", entry, linears | kinds) for entry in _entries(arguments.get("ignore"))]
    checks += [("targets", entry, linears) for entry in _targets(arguments) if quantizing]
    for key, entry, modules in checks:
        try:
            found = [name for name, kind in modules.items() if matches(entry, name, kind)]
        except re.error as error:
            raise InputError(f"{where}: '{entry}' in {key} is not a valid pattern ({error}).") from error
        if not found:
            what = "no linear layer" if key == "targets" else "no layer"
            raise InputError(f"{where}: '{entry}' in {key} matches {what} of this model.{_suggest(entry, linears)}")
        if key == "targets" and found == [HEAD]:
            raise InputError(f"{where} targets {HEAD}, which is the token embedding and has to stay float. Remove it.")


def _suggest(entry: str, linears: dict[str, str]) -> str:
    for theirs, ours in _OTHER_NAMES.items():
        if theirs in entry:
            return f" Whisper calls it {ours}: write '{ours if ours == HEAD else f're:.*{ours}$'}'."
    bare = entry.removeprefix("re:")
    if any(f".{bare}." in f".{name}." for name in linears):
        return f" To match part of a name, write 're:(.*\\.)?{bare}(\\..*)?$'."
    return did_you_mean(entry, [*linears, "Linear"]) or " Layers have names such as model.encoder.layers.0.fc1."


def _spare_head(arguments: dict[str, Any], where: str) -> bool:
    """Adds the head to `ignore` where a broad target would take it. vLLM discards a quantized head."""
    ignore = _entries(arguments.get("ignore"))
    if any(matches(entry, HEAD) for entry in ignore) or not any(matches(entry, HEAD) for entry in _targets(arguments)):
        return False
    log.warning("%s would quantize %s, which has to stay tied and float. Added it to `ignore`.", where, HEAD)
    arguments["ignore"] = [*ignore, HEAD]
    return True


def _check_with_llm_compressor(text: str, shape: Shape, where: str) -> tuple[bool, dict[str, Any]]:
    """Returns whether the recipe needs calibration data, and the config that its checkpoint will have."""
    from whisperq.quantization.patches import build_modifiers

    try:
        modifiers = build_modifiers(text)
        configs = [modifier.resolved_config for modifier in modifiers if hasattr(modifier, "resolved_config")]
    except Exception as error:  # pydantic's, the registry's and the modifiers' own
        problems = error.errors() if hasattr(error, "errors") else []
        cause = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems[:2])
        raise InputError(f"{where} is refused by llm-compressor ({cause or first_line(error)}). Correct it.") from error

    quantized = 0
    for config in configs:
        for group in config.config_groups.values():
            weights = group.weights
            for name, (_, inputs) in shape.linears().items():
                taken = any(matches(entry, name) for entry in group.targets)
                if weights and taken and not any(matches(entry, name) for entry in config.ignore or ()):
                    quantized += 1
                    _check_weights(weights, name, inputs, where)
    if not quantized:
        raise InputError(f"{where} leaves every layer's weights in float. Check its targets and ignore.")
    saved = _saved_config(configs, shape)
    for warning in filter(None, (runtime.recipe_warning(saved, shape) for runtime in RUNTIMES.values())):
        log.warning("%s %s", where, warning)
    return any(modifier.requires_calibration_data for modifier in modifiers), saved


def _saved_config(configs: list[Any], shape: Shape) -> dict[str, Any]:
    groups = [group.model_dump(mode="json") for config in configs for group in config.config_groups.values()]
    # A layer stays float only if every modifier leaves it so.
    ignores = [config.ignore or () for config in configs]
    ignored = [name for name in shape.linears() if all(any(matches(entry, name) for entry in own) for own in ignores)]
    return {"quant_method": "compressed-tensors", "config_groups": dict(enumerate(groups)), "ignore": ignored}


def _check_weights(weights: Any, name: str, inputs: int, where: str) -> None:
    if (weights.type, weights.num_bits) not in (("int", 4), ("int", 8), ("float", 8)):
        raise InputError(f"{where} asks for {weights.type}{weights.num_bits} weights. Use int4, int8 or FP8.")
    if (weights.group_size or -1) > 0 and inputs % weights.group_size:
        raise InputError(
            f"{where}: group size {weights.group_size} does not divide the {inputs} inputs of {name}. "
            "Use a group_size that does, such as 64 or 32."
        )
