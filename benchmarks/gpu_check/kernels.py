"""Each kind of product against float32 arithmetic on the same weights."""

from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import torch

from whisperq.checkpoint import HEAD, Weights
from whisperq.checkpoint.weights import round_rows
from whisperq.runtimes.torch.linear import EightBit, Int8Weights, Product, make_linear
from whisperq.runtimes.torch.network import Network
from whisperq.runtimes.torch.racing import MOST_ERROR, choose_kernels, kernel_error, worst_error

# Of a row's length: two to three times what rounding normal inputs costs in each type
_MOST_ERRORS = {"Float": 0.003, "Unpacked": 0.003, "Int4": 0.015, "Int8": 0.025, "Fp8": 0.07, "Emulated": 0.07}
_LAYERS = ("self_attn.q_proj", "fc1", "fc2")


@torch.no_grad()
def check_kernels(weights: Weights, network: Network) -> dict[str, Any]:
    target, found = network.target, []
    names = [f"model.{side}.layers.0.{name}" for side in ("encoder", "decoder") for name in _LAYERS]
    for layer in (*map(weights.linear, names), weights.head()):
        many_rows = ".encoder." in layer.name
        product = make_linear(layer, target, many_rows)
        weight, errors = target.put(layer.dequantized()), []
        for rows in (1500,) if many_rows else (1, 3, 32):
            x = torch.randn(rows, product.inputs, device=target.device, dtype=target.dtype)
            expected = x.float() @ weight.t() + (0 if layer.bias is None else target.put(layer.bias))
            errors.append(worst_error(product(x), expected))
        found.append(_entry(layer.name, product, "torch", max(errors), _MOST_ERRORS[type(product).__name__]))
        if target.capability or not find_spec("triton"):  # a card's races check the Triton kernel
            continue
        if layer.name == HEAD and weights.schemes and not layer.scheme:
            product = Int8Weights(round_rows(layer), target)
        if isinstance(product, EightBit):  # in Triton's interpreter
            found.append(_entry(layer.name, product, "triton", kernel_error(product, 3), MOST_ERROR))
    races = choose_kernels(network, weights) if target.capability else {}
    sound = all(race.error is not None and race.error <= MOST_ERROR for race in races.values())
    return {
        "passed": sound and all(entry["error"] <= entry["limit"] for entry in found),
        "products": found,
        "races": {name: asdict(race) | {"won": race.won} for name, race in races.items()},
    }


def _entry(name: str, product: Product, source: str, error: float, limit: float) -> dict[str, Any]:
    return {"layer": name, "product": type(product).__name__, "source": source, "error": error, "limit": limit}
