"""A linear layer on the best kernel that can take the checkpoint's own integers and scales."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from whisperq.checkpoint.schemes import Rounding
from whisperq.checkpoint.weights import Linear, join_layers
from whisperq.kernels.library import BLOCK
from whisperq.runtimes.onnx.graph import Graph, fits_float16

Kernel = Literal["float", "int8", "int8-fused", "blocks", "emulated"]

_FP8_MAX = 448.0
_TINY = 1e-20  # the peak of a row of zeros, so that it divides to zeros


def kernel_for(layer: Linear, few_rows: bool = False) -> Kernel:
    """`few_rows`: the layer sees a token at a time, so that its cost is reading weights and starting nodes."""
    if layer.scheme is None:
        return "float"
    weights, activations = layer.scheme.weights, layer.scheme.activations
    if weights.type != "int":
        return "emulated"
    if activations is None:
        return "blocks" if block_size(layer) else "emulated"
    int8 = (activations.type, activations.bits, activations.symmetric) == ("int", 8, True)
    one_scale_a_row = activations.strategy == ("token" if activations.dynamic else "tensor")
    plain_weights = weights.symmetric and layer.group_size == layer.values.shape[1]
    if not (int8 and one_scale_a_row):
        return "emulated"
    if not plain_weights:  # as in W4A8: only MatMulNBits takes groups and zero points
        return "int8-fused" if activations.dynamic and block_size(layer) else "emulated"
    # MatMulNBits rounds the activations itself: one node in place of seven, but half the speed on many rows.
    return "int8-fused" if few_rows and activations.dynamic and block_size(layer) else "int8"


def block_size(layer: Linear) -> int | None:
    """The largest block that MatMulNBits is fast at, and that never straddles two of the layer's groups."""
    columns = layer.values.shape[1]
    return next((size for size in (256, 128, 64, 32, 16) if layer.group_size % size == 0 == columns % size), None)


class Linears:
    """Adds linear layers to a graph, and remembers which kernels they took.

    The int8 kernel's activation width is an input of the graph, so that one bundle suits every CPU.
    """

    def __init__(self, graph: Graph, few_rows: bool = False) -> None:
        self._graph = graph
        self._few_rows = few_rows
        self._step = graph.input("activation_step", np.float32, [])  # of a row scaled to [-1, 1]
        self._zero = graph.input("activation_zero", np.uint8, [])
        self._rounded: dict[tuple[str, float | None], tuple[str, str]] = {}
        self.kernels: set[Kernel] = set()
        # How each layer lies in the data file, for our own kernels. None for one that they do not take.
        self.stored: dict[str, dict[str, Any] | None] = {}

    def __call__(self, x: str, layer: Linear) -> str:
        kernel = kernel_for(layer, self._few_rows)
        self.kernels.add(kernel)
        graph = self._graph
        bias = graph.floats(layer.bias, external=True) if layer.bias is not None else ""
        if kernel in ("blocks", "int8-fused"):
            product, values, scales = self.blocks(x, layer, bias)
            self._note(layer, kernel, values=values, scales=scales, bias=bias)
            return product
        if kernel == "int8":
            product, values, scales = self._int8(x, layer)
        else:
            values, scales = graph.floats(layer.dequantized().T, external=True), ""
            product = graph.op("MatMul", self._emulate_rounding(x, layer), values)
        self._note(layer, kernel, values=values, scales=scales, bias=bias)
        return graph.op("Add", product, bias) if bias else product

    def _note(self, layer: Linear, kernel: Kernel, **constants: str) -> None:
        columns = layer.values.shape[1]
        block = block_size(layer) if kernel in ("blocks", "int8-fused") else None
        plain = layer.zero_points is None and layer.column_order is None and layer.input_scale is None
        nibbles = block and layer.scheme and layer.scheme.weights.bits <= 4
        stored = {name: self._graph.places.get(constant) for name, constant in constants.items()} | {
            "bits": 32 if kernel == "float" else 4 if nibbles else 8,
            "groups": columns // (block or columns),
            "halves": kernel == "float" and fits_float16(layer.values),
            "transposed": not block,
            "row_scale": kernel != "blocks",
            "part": 0,
            "parts": 1,
        }
        self.stored[layer.name] = stored if plain and kernel != "emulated" and (block or BLOCK) >= BLOCK else None

    def joined(self, x: str, layers: Sequence[Linear]) -> str:
        """Several layers' outputs side by side: one product where they are stored alike."""
        outputs = [self(x, layer) for layer in join_layers(layers)]
        if len(outputs) > 1:
            return self._graph.op("Concat", *outputs, axis=-1)
        whole = self.stored[layers[0].name]
        for part, layer in enumerate(layers):
            self.stored[layer.name] = whole and whole | {"part": part, "parts": len(layers)}
        return outputs[0]

    def blocks(self, x: str, layer: Linear, bias: str = "") -> tuple[str, str, str]:
        """MatMulNBits. Returns (output, the constant with the integers, the constant with the scales)."""
        graph, block = self._graph, block_size(layer)
        assert layer.scheme and layer.scales is not None and block
        rows, columns = layer.values.shape
        bits = 4 if layer.scheme.weights.bits <= 4 else 8
        groups = np.arange(0, columns, block) // layer.group_size
        if layer.column_order is not None:
            x = graph.op("Gather", x, graph.constant(layer.column_order), axis=-1)
        values = graph.constant(_pack(layer.values, bits).reshape(rows, columns // block, -1), external=True)
        scales, stored_scales = graph.compact(layer.scales[:, groups])
        zeros = "" if layer.zero_points is None else graph.constant(_pack(layer.zero_points[:, groups], bits))
        # Accuracy level 4 is the integer kernel: it rounds each block of activations to int8.
        sizes = {"K": columns, "N": rows, "bits": bits, "block_size": block, "accuracy_level": 4}
        return graph.op("MatMulNBits", x, values, scales, zeros, "", bias, **sizes), values, stored_scales

    def _int8(self, x: str, layer: Linear) -> tuple[str, str, str]:
        # DynamicQuantizeMatMul would be one node, but it gives the whole tensor one scale. The scheme has one a row.
        graph = self._graph
        assert layer.scales is not None
        if (x, layer.input_scale) not in self._rounded:
            if layer.input_scale is None:
                peak = self._row_peaks(x)
                unit = graph.op("Div", x, peak)  # a row of zeros rounds to anything, and is then multiplied by 0
            else:
                peak = graph.floats(layer.input_scale * 127.5)
                unit = graph.op("Clip", graph.op("Div", x, peak), graph.floats(-128 / 127.5), graph.floats(1))
            self._rounded[x, layer.input_scale] = graph.op("QuantizeLinear", unit, self._step, self._zero), peak
        rounded, peak = self._rounded[x, layer.input_scale]
        values = graph.constant(layer.values.T, np.int8, external=True)
        scales = graph.floats(layer.scales[:, 0], external=True)
        product = graph.op("MatMulIntegerToFloat", rounded, values, self._step, scales, self._zero)
        return graph.op("Mul", product, peak), values, scales

    def _row_peaks(self, x: str) -> str:
        graph = self._graph
        return graph.op("ReduceMax", graph.op("Abs", x), graph.ints(-1))

    def _emulate_rounding(self, x: str, layer: Linear) -> str:
        """Rounds the activations as the scheme says, and returns them as floats."""
        rounding = layer.scheme.activations if layer.scheme else None
        if rounding is None:
            return x
        graph, original = self._graph, x
        fp8 = rounding.type == "float"
        if rounding.group_size:
            x = graph.op("Reshape", x, graph.ints(-1, rounding.group_size))
        top = 2 ** (rounding.bits - 1)
        if layer.input_scale is not None:
            scale, zero = graph.floats(layer.input_scale), graph.floats(layer.input_zero_point)
        else:
            scale, zero = self._dynamic_scale(x, rounding)
        x = graph.op("Div", x, scale)
        if fp8:
            x = graph.op("Cast", graph.op("Cast", x, to=TensorProto.FLOAT8E4M3FN, saturate=1), to=TensorProto.FLOAT)
        elif rounding.symmetric:
            x = graph.op("Clip", graph.op("Round", x), graph.floats(-top), graph.floats(top - 1))
        else:
            x = graph.op("Clip", graph.op("Round", graph.op("Add", x, zero)), graph.floats(-top), graph.floats(top - 1))
            x = graph.op("Sub", x, zero)
        x = graph.op("Mul", x, scale)
        return graph.op("Reshape", x, graph.op("Shape", original)) if rounding.group_size else x

    def _dynamic_scale(self, x: str, rounding: Rounding) -> tuple[str, str]:
        """(the scale, the zero point), for each row or for the whole tensor"""
        graph, top = self._graph, 2 ** (rounding.bits - 1)
        axes, zero = () if rounding.strategy == "tensor" else (graph.ints(-1),), graph.floats(0)
        if rounding.symmetric:
            span = graph.op("ReduceMax", graph.op("Abs", x), *axes)
            steps = _FP8_MAX if rounding.type == "float" else top - 0.5
        else:
            low = graph.op("Min", graph.op("ReduceMin", x, *axes), zero)
            span, steps = graph.op("Sub", graph.op("Max", graph.op("ReduceMax", x, *axes), zero), low), 2 * top - 1
        scale = graph.op("Div", graph.op("Max", span, graph.floats(_TINY)), graph.floats(steps))
        if not rounding.symmetric:
            zero = graph.op("Round", graph.op("Sub", graph.floats(-top), graph.op("Div", low, scale)))
        return scale, zero


def _pack(values: NDArray[np.int8], bits: int) -> NDArray[np.uint8]:
    """Offset to unsigned and, for 4 bits, two to a byte with the first in the low half."""
    unsigned = (values.astype(np.int16) + (1 << (bits - 1))).astype(np.uint8)
    if bits == 8:
        return unsigned
    unsigned = np.pad(unsigned, ((0, 0), (0, unsigned.shape[1] % 2)))
    return (unsigned[:, 0::2] | (unsigned[:, 1::2] << 4)).astype(np.uint8)
