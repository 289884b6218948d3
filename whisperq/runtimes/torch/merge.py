"""Merging frames with shapes that the host knows, as a CUDA graph needs. decoding/merging.py has the method."""

import torch
from torch import Tensor
from torch.nn import functional

from whisperq.decoding.merging import SINK_RATIO


def merge_frames(x: Tensor, normed: Tensor, sizes: Tensor, speech: int, count: int) -> tuple[Tensor, Tensor]:
    """`x` [batch, n, width] and its float32 `sizes` [batch, n], with `count` fewer frames."""
    cheapest = _costs(x[:, :speech].float(), normed[:, :speech].float(), sizes[:, :speech]).topk(count, largest=False)
    starts = torch.ones_like(sizes, dtype=torch.int64).scatter(1, cheapest.indices + 1, 0)
    groups, (batch, frames, width) = starts.cumsum(1) - 1, x.shape
    merged = sizes.new_zeros(batch, frames - count).scatter_add(1, groups, sizes)
    sums = sizes.new_zeros(batch, frames - count, width)
    sums.scatter_add_(1, groups[:, :, None].expand(-1, -1, width), x * sizes[:, :, None])
    return (sums / merged[:, :, None]).to(x.dtype), merged


def _costs(x: Tensor, normed: Tensor, sizes: Tensor) -> Tensor:
    before, after = sizes[:, :-1], sizes[:, 1:]
    own = normed.diff(dim=1).square().sum(2) * before * after / (before + after)
    padded = functional.pad(own, (1, 1), value=torch.inf)
    left, right = padded[:, :-2], padded[:, 2:]
    costs = own + torch.where(left < own, left, 0) + torch.where(right <= own, right, 0)
    lengths = torch.linalg.vector_norm(x, dim=2)
    sinks = lengths > SINK_RATIO * lengths.mean(1, keepdim=True)
    return costs.masked_fill(sinks[:, :-1] | sinks[:, 1:], torch.inf)
