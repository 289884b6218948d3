"""Large float32 products on a CPU. torch gives them to MKL, which on AMD's CPUs runs at half of oneDNN's speed."""

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

_STEP = 32  # rows are padded to a multiple, since oneDNN keeps a primitive for each shape
_FEWEST = 128  # rows, below which padding costs more than it saves


def quick_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `linear`, but for the order of its sums."""
    rows = x.numel() // x.shape[-1]
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()
    if not (plain and rows >= _FEWEST and torch.backends.mkldnn.is_available()):
        return linear(x, weight, bias)
    padded = pad(x.reshape(rows, -1), (0, 0, 0, -rows % _STEP))
    # The operator that torch.compile emits. The public way, `to_mkldnn`, loses the gain to copies.
    product = torch.ops.mkldnn._linear_pointwise(padded.contiguous(), weight, bias, "none", [], "")
    return product[:rows].view(*x.shape[:-1], -1)


def add_product(total: Tensor, left: Tensor, right: Tensor, weight: float = 1) -> None:
    """Adds `weight * left.T @ right`."""
    if len(left) < _FEWEST:
        total.addmm_(left.T, right, alpha=weight)
    else:
        total.add_(quick_linear(*(pad(each, (0, 0, 0, -len(each) % _STEP)).T for each in (left, right))), alpha=weight)
