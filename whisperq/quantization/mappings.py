"""Which of Whisper's layers SmoothQuant and AWQ may rescale against which.

Both divide one layer's output by a scale for each channel, and multiply the weights that read it. The function stays
the same only if exactly the layers that read it are multiplied, with nothing nonlinear between.
"""

import re
from typing import Any

from whisperq.checkpoint import Shape
from whisperq.checkpoint.schemes import matches
from whisperq.errors import InputError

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


def whisper_mappings(modifier: str) -> list[Any]:
    if modifier == AWQ:
        pairs = ((layer, own) for layer, own in (_NORMS | _VALUES).items() if layer != ENCODER_NORM)
        return [{"smooth_layer": layer, "balance_layers": [*own]} for layer, own in pairs]
    return [[[*own], layer] for layer, own in _NORMS.items()]


def check_mappings(modifier: str, mappings: Any, shape: Shape, where: str) -> None:
    """Refuses a recipe's own mappings where they would do nothing, or would change what the float model computes."""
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
