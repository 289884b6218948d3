"""The float encoder a layer at a time, on the frames of many windows, and the narrowing of one layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import conv1d, gelu, layer_norm, scaled_dot_product_attention

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Weights
from whisperq.decoding import Layout, log_mel
from whisperq.quantization.gptq import accumulate, add_product, quick_linear

_DAMPING = 0.1  # of each input's own variance; less fits the calibration's voices at the cost of others
# Of the mean variance, added to each. Without it, an input that hardly moves stands in for others with a huge weight,
# and rounding then loses the rest of that row.
_FLOOR = 0.03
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


@dataclass(frozen=True)
class Narrowed:
    kept: Tensor  # of the inputs, in their old order
    weight: Tensor  # [outputs, kept]
    bias: Tensor


def narrow(weight: Tensor, bias: Tensor, inputs: Tensor, step: int, most_error: float, group: int = 1) -> Narrowed:
    """Removes `step` inputs at a time, while the mean squared error that this adds to a row of outputs is allowed.

    The other inputs stand in for those that go, as in Optimal Brain Surgeon.
    """
    mean, hessian = inputs.mean(0), weight.new_zeros(2 * weight.shape[1:])
    for rows in inputs.split(_ROWS):
        accumulate(hessian, rows - mean, 1 / len(inputs))
    # In units of each input's own spread, float32 is exact enough.
    spread = (hessian.diagonal() + _FLOOR * hessian.diagonal().mean()).sqrt().clamp(min=1e-8)
    hessian /= spread[:, None] * spread
    hessian.diagonal().add_(_DAMPING)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian)).T  # the same, and row-major
    kept, scaled = torch.arange(len(mean), device=mean.device), weight * spread
    while len(kept) > step:
        order = (scaled.square().sum(0) / inverse.diagonal()).view(-1, group).sum(1).argsort(stable=True)
        order = (order[:, None] * group + torch.arange(group, device=order.device)).ravel()
        gone, stay = order[:step], order[step:].sort().values
        factor = torch.linalg.cholesky(inverse[gone][:, gone])
        lost = torch.linalg.solve_triangular(factor, scaled[:, gone].T, upper=False)
        if (most_error := most_error - float(lost.square().sum())) < 0:
            break
        links = torch.linalg.solve_triangular(factor, inverse[gone][:, stay], upper=False)
        kept, scaled, inverse = kept[stay], scaled[:, stay], inverse[stay][:, stay]
        add_product(scaled, lost, links, -1)
        accumulate(inverse, links, -1)
    refitted = scaled / spread[kept]
    return Narrowed(kept, refitted, bias + weight @ mean - refitted @ mean[kept])
