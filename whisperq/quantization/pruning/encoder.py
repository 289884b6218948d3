"""The float encoder, a layer at a time, on the frames of many windows. Only one layer's weights are in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import conv1d, gelu, layer_norm, scaled_dot_product_attention

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Weights
from whisperq.decoding import Layout, log_mel
from whisperq.rounding.products import quick_linear

Tensors = dict[str, Tensor]
OUT, FC2 = "self_attn.out_proj", "fc2"  # the layers that write to the residual stream
_ROWS = 2048  # in one product


def read_part(weights: Weights, name: str, device: str) -> Tensors:
    """By their names within `model.encoder.NAME`."""
    start = f"model.encoder.{name}."
    names = (each for each in weights.tensors if each.startswith(start))
    return {each.removeprefix(start): torch.tensor(weights.floats(each), device=device) for each in names}


@dataclass(frozen=True)
class Frames:
    states: Tensor  # [frames, width], one window after another
    layouts: Sequence[Layout]
    head_size: int

    @classmethod
    def of(cls, weights: Weights, windows: Sequence[tuple[Floats, Layout]], device: str) -> "Frames":
        first, second, places = (read_part(weights, name, device) for name in ("conv1", "conv2", "embed_positions"))
        shape = weights.shape

        def embedded(audio: Floats, layout: Layout) -> Tensor:
            features = torch.tensor(log_mel(audio, shape.mels, layout.mel_frames), device=device)
            x = gelu(conv1d(gelu(conv1d(features, **first, padding=1)), **second, stride=2, padding=1))
            return x.T[layout.rows] + places["weight"][layout.positions]

        return cls(torch.cat([embedded(*each) for each in windows]), [each for _, each in windows], shape.head_size)

    def windows(self) -> list[tuple[Tensor, Layout]]:
        return list(zip(self.states.split([len(each.rows) for each in self.layouts]), self.layouts, strict=True))

    def inputs_of(self, name: str, layer: Tensors) -> Tensor:
        """Of `OUT` or `FC2`."""
        if name == OUT:
            return torch.cat([self._attended(*window, layer) for window in self.windows()])
        parts = (normed(x, layer, "final_layer_norm.") for x in self.states.split(_ROWS))
        return torch.cat([gelu(_product(x, layer, "fc1")) for x in parts])

    def plus(self, name: str, layer: Tensors, inputs: Tensor) -> "Frames":
        return replace(self, states=self.states + torch.cat([_product(x, layer, name) for x in inputs.split(_ROWS)]))

    def after(self, layer: Tensors) -> "Frames":
        middle = self.plus(OUT, layer, self.inputs_of(OUT, layer))
        return middle.plus(FC2, layer, middle.inputs_of(FC2, layer))

    def _attended(self, x: Tensor, layout: Layout, layer: Tensors) -> Tensor:
        x = normed(x, layer, "self_attn_layer_norm.")
        parts = (_product(x, layer, f"self_attn.{part}_proj").unflatten(1, (-1, self.head_size)) for part in "qkv")
        mask = torch.tensor(layout.log_weights, device=x.device)[None] if layout.folded else None
        query, key, value = (part.transpose(0, 1)[None] for part in parts)
        return scaled_dot_product_attention(query, key, value, mask)[0].transpose(0, 1).flatten(1)


def normed(x: Tensor, tensors: Tensors, start: str = "") -> Tensor:
    return layer_norm(x, x.shape[1:], tensors[f"{start}weight"], tensors[f"{start}bias"])


def _product(x: Tensor, layer: Tensors, name: str) -> Tensor:
    return quick_linear(x, layer[f"{name}.weight"], layer.get(f"{name}.bias"))
