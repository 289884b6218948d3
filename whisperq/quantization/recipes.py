"""llm-compressor YAML recipes: finding one, and checking it against the model before any work."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from whisperq.checkpoint import HEAD, Shape
from whisperq.checkpoint.schemes import Scheme, layer_schemes, matches, unsupported
from whisperq.checkpoint.weights import GROUP
from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError, did_you_mean, first_line
from whisperq.options import PathLike
from whisperq.quantization.modifiers import (
    AUTOROUND,
    AWQ,
    CORRECTING,
    DISTILLING,
    QUANTIZING_OPTIONS,
    SMOOTHING,
    check_mappings,
    check_modifier_name,
    check_options,
    whisper_mappings,
)
from whisperq.runtimes import RUNTIMES
from whisperq.system.files import shipped_recipes
from whisperq.system.limits import YAML_BYTES, check_size, check_yaml
from whisperq.system.progress import log

DEFAULT_RECIPES = ("w8a8", "w4a16", "fp8")
AUTO = "auto"
_FEW_SAMPLES, _SAMPLES, MOST_SAMPLES, PRUNING_SAMPLES = 16, 32, 128, 32

# Names from recipes written for language models
_OTHER_NAMES = {"lm_head": HEAD, "o_proj": "out_proj", "up_proj": "fc1", "gate_proj": "fc1", "down_proj": "fc2"}
_QUANTIZING_KEYS = ("scheme", "config_groups")


@dataclass(frozen=True)
class Recipe:
    name: str
    text: str  # YAML, as it is run
    needs_data: bool
    whole_windows: bool  # calibrated as a widely copied script does: unfolded, and with the data's text capitalized
    schemes: dict[str, Scheme] = field(compare=False)  # of the layers that it quantizes
    varied: bool = False  # calibrated on variations of the clips too
    small_head: bool = False  # a 4-bit head is stored beside the checkpoint
    pruned: bool = False  # the encoder is pruned first, where it has enough to spare

    @property
    def drawn_samples(self) -> int:
        """With those that only pruning hears."""
        return max(self.samples, PRUNING_SAMPLES * self.pruned)

    @property
    def samples(self) -> int:
        """The calibration clips that it takes by default. On base, W8A8 diverges as much with 128 as with 16."""
        if not self.needs_data:
            return 0
        easy = all(
            each.weights.bits == 8 and (not each.activations or each.activations.dynamic)
            for each in self.schemes.values()
        )
        return _FEW_SAMPLES if easy and not self.whole_windows else _SAMPLES if self.varied else MOST_SAMPLES

    def text_source(self, asked: str) -> str:
        return "capitalized" if self.whole_windows else asked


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
        _check_no_repeats(yaml.compose(text, yaml.SafeLoader), path)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from error
    return parse_recipe(path.stem, text, shape, f"Recipe {recipe}")


def _check_no_repeats(node: yaml.Node | None, path: Path) -> None:
    """YAML keeps only the last of two equal keys, so a second modifier of one kind would replace the first."""
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in seen and key.value != "<<":
            raise InputError(
                f"{path}, line {key.start_mark.line + 1}: `{key.value}` is given twice, and only the last would count. "
                "Remove one or, for a second modifier of one kind, start another NAME_stage."
            )
        seen.add(key.value)
        _check_no_repeats(value, path)


def parse_recipe(name: str, text: str, shape: Shape, where: str) -> Recipe:
    written = yaml.safe_load(text)
    content = deepcopy(written)
    modifiers = [pair for group in _groups(content, where) for pair in _completed(group, shape, where).items()]
    quantizing = [arguments for _, arguments in modifiers if any(key in arguments for key in _QUANTIZING_KEYS)]
    if any(arguments.get("kv_cache_scheme") for _, arguments in modifiers):
        raise InputError(f"{where}: {unsupported({'kv_cache_scheme': True})}")
    if not quantizing:
        raise InputError(
            f"{where} quantizes nothing. It needs NAME_stage > NAME_modifiers > a modifier with a scheme or "
            f"config_groups, as in {shipped_recipes()['w8a8']}."
        )
    for _, arguments in modifiers:
        _check_names(arguments, shape, where)
    for arguments in quantizing:
        _spare_head(arguments, where)
    if content != written:
        text = yaml.safe_dump(content, sort_keys=False)
    if (style := content.get("calibration")) not in (None, "stock", "varied"):
        raise InputError(
            f"{where}: `calibration` can only be `stock` or `varied`, not {style!r}. Data is chosen by --calibration."
        )
    if (head := content.get("head")) not in (None, "small"):
        raise InputError(f"{where}: `head` can only be `small`, not {head!r}. Without it, exports round it to int8.")
    if style == "stock" and (kind := next((kind for kind, _ in modifiers if kind in (AUTOROUND, CORRECTING)), None)):
        raise InputError(f"{where}: {kind} works on folded windows. Remove `calibration: stock`.")
    needs_data, schemes = _check_with_llm_compressor(text, modifiers, shape, where)
    if head and not (needs_data and all(scheme.weights.type == "int" for scheme in schemes.values())):
        raise InputError(f"{where}: `head: small` needs integer weights and a modifier that calibrates. Remove it.")
    if head and shape.width % GROUP:
        raise InputError(f"{where}: `head: small` needs a model whose width divides by {GROUP}. Remove it.")
    return Recipe(name, text, needs_data, style == "stock", schemes, style == "varied", bool(head))


def _groups(content: Any, where: str) -> Iterator[dict[str, Any]]:
    """Each is modifier -> arguments. llm-compressor passes over a section that it does not know, in silence."""

    def sections(parent: Any, pattern: str) -> Iterator[dict[str, Any]]:
        for key, value in parent.items() if isinstance(parent, dict) else ():
            if re.fullmatch(pattern, str(key)) and isinstance(value, dict):
                yield value
            elif "Modifier'" in repr({key: value}) or (key == "run_type" and value != "oneshot"):
                raise InputError(f"{where}: `{key}` would never be run. Write NAME_stage > NAME_modifiers > modifier.")

    for stage in sections(content, r".*_stage(_\d+)?"):
        yield from sections(stage, r".*_modifiers")


def _completed(group: dict[str, Any], shape: Shape, where: str) -> dict[str, dict[str, Any]]:
    """Rewrites `group` with what a recipe for a language model lacks."""
    for name in list(group):
        check_modifier_name(str(name), where)
        arguments = group[name] = group.pop(name) or {}
        if not isinstance(arguments, dict):
            raise InputError(f"{where}: {name} needs its options as `name: value` lines.")
        if name in SMOOTHING and arguments.get("mappings"):
            check_mappings(name, arguments["mappings"], shape, where)
        elif name in SMOOTHING:
            arguments["mappings"] = whisper_mappings(name)
        # AWQ once did the rounding too, and most examples still say so. This is llm-compressor's own translation.
        if name == AWQ and any(key in arguments for key in _QUANTIZING_KEYS):
            if "QuantizationModifier" in group:
                raise InputError(f"{where} has a scheme in both {AWQ} and QuantizationModifier. Remove the first.")
            group["QuantizationModifier"] = {key: arguments.pop(key) for key in QUANTIZING_OPTIONS if key in arguments}
    return group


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
    # `ignore` would not help: a saved config keeps the pattern, and lists only linear layers as ignored.
    embeddings = sorted(name for name, kind in kinds.items() if kind == "Embedding")
    for entry in _targets(arguments) if quantizing else ():
        if taken := next((name for name in embeddings if matches(entry, name, "Embedding")), None):
            raise InputError(
                f"{where}: '{entry}' in targets also matches {taken}, and only linear layers can be quantized. "
                "End the pattern with '(_proj|fc1|fc2)$'."
            )


def _suggest(entry: str, linears: dict[str, str]) -> str:
    for theirs, ours in _OTHER_NAMES.items():
        if theirs in entry:
            return f" Whisper calls it {ours}: write '{ours if ours == HEAD else f're:.*{ours}$'}'."
    bare = entry.removeprefix("re:")
    if any(f".{bare}." in f".{name}." for name in linears):
        return f" To match part of a name, write 're:(.*\\.)?{bare}(\\..*)?$'."
    return did_you_mean(entry, [*linears, "Linear"]) or " Layers have names such as model.encoder.layers.0.fc1."


def _spare_head(arguments: dict[str, Any], where: str) -> None:
    """Adds the head to `ignore` where a broad target would take it. vLLM discards a quantized head."""
    ignore = _entries(arguments.get("ignore"))
    if any(matches(entry, HEAD) for entry in ignore) or not any(matches(entry, HEAD) for entry in _targets(arguments)):
        return
    log.warning("%s would quantize %s, which has to stay tied and float. Added it to `ignore`.", where, HEAD)
    arguments["ignore"] = [*ignore, HEAD]


def _check_with_llm_compressor(
    text: str, written: list[tuple[str, dict[str, Any]]], shape: Shape, where: str
) -> tuple[bool, dict[str, Scheme]]:
    """Returns whether the recipe needs calibration data, and the schemes that its checkpoint will have."""
    from whisperq.quantization.patches import build_modifiers

    try:
        modifiers = build_modifiers(text)
        configs = [modifier.resolved_config for modifier in modifiers if getattr(modifier, "has_config", bool)()]
    except Exception as error:  # pydantic's, the registry's and the modifiers' own
        problems = error.errors() if hasattr(error, "errors") else []
        cause = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems[:2])
        raise InputError(f"{where} is refused by llm-compressor ({cause or first_line(error)}). Correct it.") from error
    for (name, arguments), modifier in zip(written, modifiers, strict=True):
        check_options(name, arguments, modifier, where)

    saved = _saved_config(configs, shape)
    if problem := unsupported(saved):
        raise InputError(f"{where}: {problem}")
    schemes = _schemes_of(configs, shape, where)
    read_back = layer_schemes({"quantization_config": saved}, schemes)
    for name, scheme in schemes.items():
        _check_layer(scheme, name, shape.linears()[name][1], where)
        if read_back.get(name) != scheme:
            raise InputError(
                f"{where}: a checkpoint keeps one `ignore` for all modifiers, so {name} would be loaded with another "
                "modifier's scheme. Give each modifier `targets` that match only its own layers."
            )
    _check_order(written, modifiers, schemes, where)
    for warning in filter(None, (runtime.recipe_warning(saved, shape) for runtime in RUNTIMES.values())):
        log.warning("%s %s", where, warning)
    return any(modifier.requires_calibration_data for modifier in modifiers), schemes


def _saved_config(configs: list[Any], shape: Shape) -> dict[str, Any]:
    groups = [group.model_dump(mode="json") for config in configs for group in config.config_groups.values()]
    # A layer stays float only if every modifier leaves it so.
    ignores = [config.ignore or () for config in configs]
    ignored = [name for name in shape.linears() if all(any(matches(entry, name) for entry in own) for own in ignores)]
    return {"quant_method": "compressed-tensors", "config_groups": dict(enumerate(groups)), "ignore": ignored}


def _schemes_of(configs: list[Any], shape: Shape, where: str) -> dict[str, Scheme]:
    """A modifier starts by wiping what earlier ones set on its layers."""
    schemes: dict[str, Scheme] = {}
    for config in configs:
        targets = [entry for group in config.config_groups.values() for entry in group.targets]
        for name in schemes:
            if any(matches(entry, name) for entry in targets) and not any(matches(own, name) for own in config.ignore):
                raise InputError(f"{where}: two modifiers quantize {name}. Add it to the `ignore` of one.")
        schemes |= layer_schemes({"quantization_config": _saved_config([config], shape)}, shape.linears())
    if not schemes:
        raise InputError(f"{where} leaves every layer's weights in float. Check its targets and ignore.")
    return {name: schemes[name] for name in shape.linears() if name in schemes}


def _check_layer(scheme: Scheme, name: str, inputs: int, where: str) -> None:
    if scheme.activations and scheme.activations.bits < 8:
        raise InputError(f"{where}: 4-bit activations have no kernel in any of whisperq's runtimes. Use int8 or FP8.")
    for rounding in filter(None, (scheme.weights, scheme.activations)):
        if rounding.group_size and inputs % rounding.group_size:
            raise InputError(
                f"{where}: group size {rounding.group_size} does not divide the {inputs} inputs of {name}. "
                "Use a group_size that does, such as 64 or 32."
            )


def _check_order(
    written: list[tuple[str, dict[str, Any]]], modifiers: list[Any], schemes: dict[str, Scheme], where: str
) -> None:
    rounded = False
    for (name, arguments), modifier in zip(written, modifiers, strict=True):
        if name in SMOOTHING and rounded:
            raise InputError(f"{where}: {name} would rescale weights that are already rounded. Put it first.")
        if name == AWQ and modifier.duo_scaling and any(own.weights.strategy == "tensor" for own in schemes.values()):
            raise InputError(f"{where}: {AWQ}'s `duo_scaling` cannot take `strategy: tensor`. Set it to false.")
        if name == DISTILLING and (not rounded or re.search(f"imatrix_mse|{AUTOROUND}|{CORRECTING}", repr(written))):
            raise InputError(
                f"{where}: {name} has to follow GPTQModifier or QuantizationModifier, and cannot use imatrix_mse."
            )
        rounded |= any(key in arguments for key in _QUANTIZING_KEYS)
