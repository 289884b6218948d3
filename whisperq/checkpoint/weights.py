"""A checkpoint's layers as the integers and scales that it stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from whisperq.checkpoint.record import RECORD
from whisperq.checkpoint.schemes import FLOAT, Rounding, Scheme, layer_schemes, unsupported
from whisperq.checkpoint.shape import EMBEDDING, HEAD, Shape
from whisperq.checkpoint.tensors import Tensors
from whisperq.errors import InputError, first_line

Floats = NDArray[np.float32]
SMALL_HEAD = "head.npz"
GROUP = 64  # columns that share a scale


@dataclass(frozen=True)
class Linear:
    """weight = (values - zero_points) * scales, with one scale for each row and group of columns."""

    name: str
    values: NDArray[Any]  # [outputs, inputs]: int8, or float32 for float and FP8 layers
    bias: Floats | None = None
    scheme: Scheme | None = None
    scales: Floats | None = None  # [outputs, groups]
    zero_points: NDArray[np.int8] | None = None  # [outputs, groups]
    column_order: NDArray[np.int64] | None = None  # `values` has its columns in this order, where groups are scattered
    input_scale: float | None = None  # static activation rounding
    input_zero_point: int = 0

    @property
    def group_size(self) -> int:
        weights = self.scheme.weights if self.scheme else None
        size = weights and (weights.group_size or (weights.block and weights.block[1]))
        return size or self.values.shape[1]

    def dequantized(self) -> Floats:
        weight = self.values.astype(np.float32, copy=False)
        if self.scales is not None:
            group = np.arange(weight.shape[1]) // self.group_size
            if self.zero_points is not None:
                weight = weight - self.zero_points[:, group]
            weight = weight * self.scales[:, group]
        return weight if self.column_order is None else weight[:, np.argsort(self.column_order)]

    def without_zeros(self, rows: int, columns: int) -> "Linear":
        """An output may go whatever it holds, since the input that it feeds goes too."""
        if columns < self.values.shape[1] and (self.column_order is not None or self.dequantized()[:, columns:].any()):
            raise InputError(f"{self.name} has weights where {RECORD} says that it was pruned. Delete that file.")
        groups = slice(rows), slice(ceil(columns / self.group_size))
        parts = {"values": np.s_[:rows, :columns], "bias": slice(rows), "scales": groups, "zero_points": groups}
        cut = {name: own[part].copy() for name, part in parts.items() if (own := getattr(self, name)) is not None}
        return replace(self, **cut)


def round_rows(layer: Linear, group: int | None = None) -> Linear:
    """A float layer in int8, for a format that cannot leave it float. `group` defaults to the whole row."""
    rows, columns = layer.values.shape
    grouped = layer.values.reshape(rows, -1, group or columns)
    # The scales are float16 numbers, which most formats store at half the size.
    scales = np.maximum(np.abs(grouped).max(axis=2) / 127, 1e-7).astype(np.float16).astype(np.float32)
    values = np.rint(grouped / scales[:, :, None]).clip(-127, 127).astype(np.int8).reshape(rows, columns)
    scheme = Scheme(Rounding(8, "int", "group" if group else "channel", group_size=group), None)
    return replace(layer, values=values, scheme=scheme, scales=scales)


def join_layers(layers: Sequence[Linear]) -> list[Linear]:
    """Layers with one input as a single layer, where they are stored alike. Otherwise as they are."""
    first = layers[0]
    kinds = {(layer.scheme, layer.input_scale, layer.input_zero_point) for layer in layers}
    if len(kinds) > 1 or any(layer.column_order is not None for layer in layers):
        return list(layers)
    biases = [np.zeros(len(layer.values), np.float32) if layer.bias is None else layer.bias for layer in layers]
    stored = [field for field in ("values", "scales", "zero_points") if getattr(first, field) is not None]
    fields: dict[str, Any] = {field: np.concatenate([getattr(layer, field) for layer in layers]) for field in stored}
    return [replace(first, bias=np.concatenate(biases), **fields)]


@dataclass(frozen=True)
class Weights:
    tensors: Tensors
    shape: Shape
    schemes: dict[str, Scheme]
    tied: bool  # the head is the token embedding
    small_head: Path | None = None  # the file of a SmallHead

    @classmethod
    def open(cls, folder: Path, config: dict[str, Any], shape: Shape) -> "Weights":
        quantization = config.get("quantization_config") or {}
        if quantization.get("quant_method") == "compressed-tensors" and (problem := unsupported(quantization)):
            raise InputError(f"{folder} cannot be run as it was quantized: {problem}")
        tensors = Tensors(folder)
        scaled = [name.removesuffix(".weight_scale") for name in tensors if name.endswith(".weight_scale")]
        schemes = layer_schemes(config, set(scaled) & {*shape.linears(), HEAD})
        if unexplained := [name for name in scaled if name not in schemes]:
            raise InputError(
                f"{folder}: {unexplained[0]} is quantized in a way that config.json does not describe, or that is not "
                "supported. Quantize only the linear layers."
            )
        # The tensors decide, since training the head alone leaves a config that still says that it is tied.
        head, embedding, small = f"{HEAD}.weight", f"{EMBEDDING}.weight", folder / SMALL_HEAD
        both = head in tensors and embedding in tensors
        tied = HEAD not in schemes and not (both and not np.array_equal(tensors[head], tensors[embedding]))
        weights = cls(tensors, shape, schemes, tied, small if tied and schemes and small.is_file() else None)
        weights._check(folder)
        return weights

    @property
    def files(self) -> list[Path]:
        return self.tensors.files

    @property
    def scheme(self) -> str:
        """`float`, the name of the one scheme, or `mixed`."""
        names = {self.schemes[name].name if name in self.schemes else FLOAT for name in self.shape.linears()}
        return names.pop() if len(names) == 1 else "mixed"

    def floats(self, name: str) -> Floats:
        values = self.tensors[name].astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"The tensor {name} holds NaN or infinite values. Use an earlier checkpoint.")
        return values

    def head(self) -> Linear:
        return Linear(HEAD, self.floats(f"{EMBEDDING}.weight")) if self.tied else self.linear(HEAD)

    def linear(self, name: str) -> Linear:
        layer = self._stored(name)
        size = self.shape.linears().get(name) if self.shape.kept else None
        return layer if size in (None, layer.values.shape) else layer.without_zeros(*size or ())

    def _stored(self, name: str) -> Linear:
        tensors = self.tensors
        bias = self.floats(f"{name}.bias") if f"{name}.bias" in tensors else None
        scheme = self.schemes.get(name)
        if scheme is None:
            return Linear(name, self.floats(f"{name}.weight"), bias)

        rounding = scheme.weights
        rows, columns = replace(self.shape, kept=()).linears().get(name, (self.shape.vocabulary, self.shape.width))
        if f"{name}.weight_packed" in tensors:
            values = _unpack(tensors[f"{name}.weight_packed"], rounding.bits, columns)
        else:
            if not tensors.has_8_bits(f"{name}.weight"):
                raise InputError(f"{name} was saved uncompressed. Save the model with save_compressed=True.")
            values = tensors[f"{name}.weight"]

        def per_row(parameter: NDArray[Any]) -> NDArray[Any]:
            table = parameter.reshape(len(parameter) if parameter.ndim else 1, -1)
            return table[np.arange(rows) // (rounding.block[0] if rounding.block else rows // len(table))]

        zero_points = None
        if not rounding.symmetric:
            stored = tensors[f"{name}.weight_zero_point"]
            packed = stored.dtype == np.int32  # down the rows
            zero_points = per_row(_unpack(stored.T, rounding.bits, rows).T if packed else stored)
        order = None
        if f"{name}.weight_g_idx" in tensors and (groups := tensors[f"{name}.weight_g_idx"]).min() >= 0:
            order = np.argsort(groups, kind="stable")
            values = values[:, order]
        static = scheme.activations is not None and not scheme.activations.dynamic
        shifted = static and f"{name}.input_zero_point" in tensors
        scales = per_row(self.floats(f"{name}.weight_scale"))
        input_scale = self.floats(f"{name}.input_scale").item() if static else None
        input_zero_point = int(self.floats(f"{name}.input_zero_point").item()) if shifted else 0
        return Linear(name, values, bias, scheme, scales, zero_points, order, input_scale, input_zero_point)

    def _check(self, folder: Path) -> None:
        expected = self.shape.other_tensors()
        for name, size in self.shape.linears().items():
            if f"{name}.weight_packed" not in self.tensors:
                expected[f"{name}.weight"] = size
        if not self.tied and HEAD not in self.schemes:
            expected[f"{HEAD}.weight"] = expected[f"{EMBEDDING}.weight"]
        for name, wanted in expected.items():
            found = self.tensors.shape(name) if name in self.tensors else "missing"
            if found != wanted:
                raise InputError(
                    f"{folder}: the weights do not match config.json. {name} should be {wanted}, and is {found}. "
                    "Save a whole WhisperForConditionalGeneration with save_pretrained."
                )


def _unpack(packed: NDArray[np.int32], bits: int, length: int) -> NDArray[np.int8]:
    """Each row is a little-endian stream of `bits`-wide numbers, offset to be unsigned."""
    octets = np.ascontiguousarray(packed).view(np.uint8)
    if bits == 8:
        unsigned = octets
    elif bits == 4:
        unsigned = np.stack([octets & 15, octets >> 4], axis=-1).reshape(len(octets), -1)
    else:
        raise InputError(f"{bits}-bit weights are not supported. Use 4 or 8 bits.")
    return (unsigned[:, :length].astype(np.int16) - (1 << (bits - 1))).astype(np.int8)


@dataclass(frozen=True)
class SmallHead:
    """Token `first + i` has the row `mean + spread * integers[i] * scales[i]`.

    It lies beside the checkpoint, and is no safetensors file, since vLLM would load that as part of the model.
    """

    first: int
    integers: NDArray[np.int8]  # [tokens, width], from -8 to 7
    scales: NDArray[np.float16]  # [tokens, groups]
    mean: NDArray[np.float32]  # [width]
    spread: NDArray[np.float32]

    def write(self, folder: Path) -> None:
        np.savez_compressed(folder / SMALL_HEAD, **vars(self))

    @classmethod
    def read(cls, path: Path, shape: Shape) -> "SmallHead":
        try:
            with np.load(path, allow_pickle=False) as file:
                head = cls(**{**file, "first": int(file["first"])})
            tokens, width = len(head.integers), shape.width
            floats = head.scales, head.mean, head.spread
            shapes = [(tokens, width), (tokens, width / GROUP), (width,), (width,)]
            if [each.shape for each in (head.integers, *floats)] != shapes:
                raise ValueError("it does not fit the model")
            if not 0 < head.first < head.first + tokens < shape.vocabulary:
                raise ValueError("its tokens are not the model's")
            if not all(np.isfinite(each).all() for each in floats) or head.spread.min() <= 0:
                raise ValueError("its scales are out of range")
        except (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile) as error:
            raise InputError(f"{path} cannot be used ({first_line(error)}). Copy the checkpoint again.") from error
        return head
