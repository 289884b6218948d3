"""Whether vLLM will give each layer the scheme that the checkpoint stores.

vLLM matches `targets` and `ignore` against module names of its own. Where that goes wrong for W8A8 or FP8,
it loads the model and writes nonsense.
"""

import re
from typing import Any

from whisperq.checkpoint import Checkpoint, Shape
from whisperq.checkpoint.schemes import Scheme, layer_schemes

# Layers that vLLM fuses take the scheme of the first.
_LEADERS = {
    "self_attn.k_proj": "self_attn.q_proj",
    "self_attn.v_proj": "self_attn.q_proj",
    "encoder_attn.v_proj": "encoder_attn.k_proj",
}


def vllm_name(name: str) -> str:
    """`model.encoder.layers.0.fc1` -> `.encoder.layers.0.layers.mlp.fc1`"""
    stack, index, part = re.split(r"\.layers\.(\d+)\.", name.removeprefix("model"))
    return f"{stack}.layers.{index}.layers.{'mlp.' if part.startswith('fc') else ''}{_LEADERS.get(part, part)}"


def unreachable_layers(checkpoint: Checkpoint) -> list[str]:
    return _mismatched(checkpoint.config, checkpoint.weights.schemes, checkpoint.shape)


def unreachable_in_recipe(quantization: dict[str, Any], shape: Shape) -> list[str]:
    """The same before any work. Saving turns `ignore` into exact paths, and vLLM matches none of those."""
    schemes = layer_schemes({"quantization_config": quantization}, shape.linears())
    return _mismatched({"quantization_config": quantization | {"ignore": []}}, schemes, shape)


def _mismatched(config: dict[str, Any], schemes: dict[str, Scheme], shape: Shape) -> list[str]:
    names = {name: vllm_name(name) for name in shape.linears()}
    theirs = layer_schemes(config, names.values())
    return [name for name, alias in names.items() if theirs.get(alias) != schemes.get(name)]


def stores_loose_nibbles(checkpoint: Checkpoint) -> bool:
    """Whether a 4-bit weight takes a byte. vLLM's kernels for a card read only packed ones."""
    weights = checkpoint.weights
    return any(own.weights.bits == 4 and f"{name}.weight" in weights.tensors for name, own in weights.schemes.items())
