"""Linear layers on torch's own low-precision kernels, from the checkpoint's integers and scales."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from whisperq.checkpoint import Linear, Scheme

Kernel = Literal["float", "int8", "fp8", "int4", "unpacked", "emulated"]

# Outputs are padded to this: CUDA's kernels refuse, or slow down on, a vocabulary of 51,865.
_OUTPUT_MULTIPLE = 16
# CUDA's int8 product refuses 16 rows or fewer, and a decoder step has one.
_INT8_SPARE_ROWS = 16
_INT4_TILES = 8
_FP8_MAX = 448.0


@dataclass(frozen=True)
class Target:
    device: torch.device
    capability: tuple[int, int] | None = None  # of a CUDA card

    @classmethod
    def of(cls, device: str) -> "Target":
        chosen = torch.device(device)
        return cls(chosen, torch.cuda.get_device_capability(chosen) if chosen.type == "cuda" else None)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.device.type == "cpu" else torch.float16

    def put(self, values: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype).to(self.device)

    def has(self, capability: tuple[int, int]) -> bool:
        return self.capability is not None and self.capability >= capability


def kernel_for(scheme: Scheme | None, inputs: int, target: Target, many_rows: bool) -> Kernel:
    """`many_rows`: the layer sees a whole window at once, and not a token."""
    if scheme is None:
        return "float"
    weights, activations = scheme.weights, scheme.activations
    cpu = target.device.type == "cpu"
    if activations is None:
        if weights.type != "int" or inputs % (weights.group_size or (weights.block or (1, 2))[1]):
            return "emulated"
        # torch's int4 kernel is built for a few rows. On a window it is several times slower than unpacking first.
        fits = weights.bits == 4 and weights.group_size in (32, 64, 128, 256) and inputs % (16 * _INT4_TILES) == 0
        return "int4" if fits and not many_rows and (cpu or target.has((8, 0))) else "unpacked"
    plain = weights.symmetric and activations.symmetric and weights.strategy in ("channel", "tensor")
    by_row = activations.strategy == ("token" if activations.dynamic else "tensor")
    if plain and by_row and inputs % 16 == 0 and (weights.type, activations.bits) == (activations.type, 8):
        if weights.type == "int" and (cpu or target.has((7, 5))):
            return "int8"
        if weights.type == "float" and target.has((8, 9)):
            return "fp8"
    return "emulated"


def make_linear(layer: Linear, target: Target, many_rows: bool) -> "Product":
    kernel = kernel_for(layer.scheme, layer.values.shape[1], target, many_rows)
    kinds = {"float": Float, "emulated": Emulated, "int8": Int8, "fp8": Fp8, "int4": Int4, "unpacked": Unpacked}
    return kinds[kernel](layer, target, many_rows)


class Product(nn.Module):
    """Pads the outputs, flattens the rows and adds the bias. A subclass multiplies."""

    kernel = ""  # as a report names it

    def __init__(self, layer: Linear, target: Target, many_rows: bool = False) -> None:
        super().__init__()
        self.outputs, self.inputs = layer.values.shape
        self.input_scale = layer.input_scale
        self.target, self.many_rows = target, many_rows
        self.keep("bias", layer.bias, target.dtype)
        order = None if isinstance(self, Float) else layer.column_order
        self.register_buffer("order", None if order is None else target.put(order))
        self.load(layer, target)

    def load(self, layer: Linear, target: Target) -> None:
        raise NotImplementedError

    def multiply(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def padded(self, values: np.ndarray) -> Tensor:
        widths = [(0, -self.outputs % _OUTPUT_MULTIPLE)] + [(0, 0)] * (values.ndim - 1)
        return torch.from_numpy(np.pad(values, widths))

    def keep(self, name: str, values: np.ndarray | None, dtype: torch.dtype) -> None:
        self.register_buffer(name, None if values is None else self.padded(values).to(dtype).to(self.target.device))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.inputs)
        product = self.multiply(rows if self.order is None else rows[:, self.order])
        return product[:, : self.outputs].to(x.dtype).reshape(*x.shape[:-1], self.outputs)

    def biased(self, product: Tensor) -> Tensor:
        return product if self.bias is None else product + self.bias

    def row_scales(self, x: Tensor, limit: float) -> Tensor:
        """[rows, 1], in float32"""
        if self.input_scale is not None:
            return x.new_full((x.shape[0], 1), self.input_scale, dtype=torch.float32)
        return x.abs().amax(dim=-1, keepdim=True).float().clamp_min(1e-12) / limit


class Float(Product):
    def load(self, layer: Linear, target: Target) -> None:
        self.keep("weight", layer.dequantized(), target.dtype)

    def multiply(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Emulated(Float):
    """The scheme's rounding, with float arithmetic."""

    def load(self, layer: Linear, target: Target) -> None:
        super().load(layer, target)
        self.rounding = layer.scheme.activations if layer.scheme else None
        self.zero_point = layer.input_zero_point

    def multiply(self, x: Tensor) -> Tensor:
        if (rounding := self.rounding) is None:
            return super().multiply(x)
        fp8, top, whole = rounding.type == "float", 2 ** (rounding.bits - 1), rounding.strategy == "tensor"
        groups = x.reshape(-1, rounding.group_size or self.inputs)
        zero: Tensor | int = self.zero_point
        if rounding.dynamic and not rounding.symmetric:
            low, high = groups.float().aminmax(dim=None if whole else -1, keepdim=True)
            scales = (high.clamp_min(0) - low.clamp_max(0)).clamp_min(1e-12) / (2 * top - 1)
            zero = (-top - low.clamp_max(0) / scales).round()
        else:
            scales = self.row_scales(groups, _FP8_MAX if fp8 else top - 0.5)
            scales = scales.amax() if whole else scales
        steps = groups / scales
        steps = _round_to_fp8(steps) if fp8 else (steps + zero).round().clamp(-top, top - 1) - zero
        return super().multiply((steps * scales).to(x.dtype).reshape(x.shape))


def _round_to_fp8(x: Tensor) -> Tensor:
    """E4M3 by arithmetic, since neither MPS nor a compiled kernel on an A100 has the type."""
    x = x.clamp(-_FP8_MAX, _FP8_MAX)
    spacing = torch.exp2(x.abs().clamp_min(2**-6).log2().floor() - 3)
    return (x / spacing).round() * spacing


class EightBit(Product):
    """Once compiled, the rounding is part of the kernel that makes the input, which is most often a norm."""

    stored = torch.int8
    fused = False  # whisperq's Triton kernel has won its race

    def load(self, layer: Linear, target: Target) -> None:
        assert layer.scales is not None
        self.keep("weight", layer.values, self.stored)
        self.keep("scales", layer.scales[:, 0], torch.float32)

    def round(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """(the product's input, the scale of each row)"""
        raise NotImplementedError

    def in_torch(self, rounded: Tensor, row_scales: Tensor) -> Tensor:
        raise NotImplementedError

    def rival(self, rounded: Tensor, row_scales: Tensor | None) -> Callable[[], Tensor]:
        """What the Triton kernel has to beat: the part of `in_torch` that the compiler cannot fuse away."""
        return partial(self.in_torch, rounded, row_scales)

    def in_triton(self, rounded: Tensor, row_scales: Tensor | None) -> Tensor:
        from whisperq.runtimes.torch.triton_product import launch, scaled_product

        product = scaled_product if torch.compiler.is_compiling() else launch
        return product(rounded, row_scales, self.weight, self.scales, self.bias, self.target.dtype)

    def multiply(self, x: Tensor) -> Tensor:
        return self.in_triton(*self.round(x)) if self.fused else self.in_torch(*self.round(x))


class Int8(EightBit):
    kernel = "torch._int_mm"

    def round(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scales = self.row_scales(x, 127.5)
        return (x / scales).round().clamp(-128, 127).to(torch.int8), scales

    def in_torch(self, rounded: Tensor, row_scales: Tensor) -> Tensor:
        sums = torch._int_mm(self._enough_rows(rounded), self.weight.t())
        return self.biased(sums[: rounded.shape[0]] * row_scales * self.scales)

    def rival(self, rounded: Tensor, row_scales: Tensor | None) -> Callable[[], Tensor]:
        return partial(torch._int_mm, self._enough_rows(rounded), self.weight.t())

    def _enough_rows(self, rounded: Tensor) -> Tensor:
        short = self.target.capability and not self.many_rows
        return functional.pad(rounded, (0, 0, 0, _INT8_SPARE_ROWS)) if short else rounded


class Fp8(EightBit):
    kernel = "torch._scaled_mm"
    stored = torch.float8_e4m3fn

    def load(self, layer: Linear, target: Target) -> None:
        super().load(layer, target)
        if layer.bias is None:  # the kernel takes its output's type from the bias
            self.keep("bias", np.zeros(self.outputs), target.dtype)

    def round(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scales = self.row_scales(x, _FP8_MAX)
        return (x / scales).clamp(-_FP8_MAX, _FP8_MAX).to(self.stored), scales

    def in_torch(self, rounded: Tensor, row_scales: Tensor) -> Tensor:
        given = rounded, self.weight.t(), row_scales, self.scales[None], self.bias
        return torch._scaled_mm(*given, out_dtype=self.target.dtype, use_fast_accum=True)


class Int8Weights(EightBit):
    """For the head, whose input has outliers and stays float. torch has no fast kernel for that."""

    def round(self, x: Tensor) -> tuple[Tensor, None]:
        return x, None

    def rival(self, rounded: Tensor, row_scales: Tensor | None) -> Callable[[], Tensor]:
        return partial(functional.linear, rounded, self.weight.to(rounded.dtype))


class Int4(Product):
    """The kernel computes (nibble - 8) x scale + offset. On CUDA it takes only bfloat16."""

    kernel = "torch._weight_int4pack_mm"

    def load(self, layer: Linear, target: Target) -> None:
        assert layer.scales is not None
        self.group, self.on_cpu = layer.group_size, target.capability is None
        offsets = 0 * layer.scales if layer.zero_points is None else -layer.zero_points * layer.scales
        pairs = self.padded(np.stack([layer.scales, offsets], axis=-1)).transpose(0, 1).contiguous()
        nibbles = self.padded((layer.values + 8).astype(np.uint8))
        if self.on_cpu:
            weight = torch._convert_weight_to_int4pack_for_cpu(nibbles.int(), _INT4_TILES)
        else:
            octets = (nibbles[:, 0::2] << 4 | nibbles[:, 1::2]).to(target.device)
            weight = torch._convert_weight_to_int4pack(octets, _INT4_TILES)
        self.register_buffer("weight", weight)
        self.register_buffer("pairs", pairs.to(target.device, torch.float32 if self.on_cpu else torch.bfloat16))

    def multiply(self, x: Tensor) -> Tensor:
        kernel = torch._weight_int4pack_mm_for_cpu if self.on_cpu else torch._weight_int4pack_mm
        return self.biased(kernel(x.to(self.pairs.dtype).contiguous(), self.weight, self.group, self.pairs))


class Unpacked(Product):
    """The weights stay small in memory, and are expanded for each product."""

    def load(self, layer: Linear, target: Target) -> None:
        assert layer.scheme and layer.scales is not None
        self.halves = layer.scheme.weights.bits == 4
        if self.halves:
            nibbles = (layer.values + 8).astype(np.uint8)
            self.keep("weight", nibbles[:, 0::2] << 4 | nibbles[:, 1::2], torch.uint8)
            self.register_buffer("shifts", target.put(np.array([4, 0], np.uint8)))
        else:
            self.keep("weight", layer.values, torch.int8)
        self.keep("scales", layer.scales[:, :, None], target.dtype)
        self.keep("zero_points", None if layer.zero_points is None else layer.zero_points[:, :, None], target.dtype)

    def multiply(self, x: Tensor) -> Tensor:
        values = (self.weight[:, :, None] >> self.shifts & 15).to(x.dtype) - 8 if self.halves else self.weight
        values = values.reshape(*self.scales.shape[:2], -1).to(x.dtype)
        values = values if self.zero_points is None else values - self.zero_points
        return functional.linear(x, (values * self.scales).flatten(1), self.bias)
