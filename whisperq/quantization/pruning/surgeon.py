"""Removing a linear layer's inputs, and letting the others stand in for them, as in Optimal Brain Surgeon."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whisperq.rounding.gptq import accumulate
from whisperq.rounding.products import add_product

_DAMPING = 0.1  # of each input's own variance; less fits the calibration's voices at the cost of others
# Of the mean variance, added to each. Without it, an input that hardly moves stands in for others with a huge weight,
# and rounding then loses the rest of that row.
_FLOOR = 0.03
_ROWS = 2048  # in one product


@dataclass(frozen=True)
class Narrowed:
    kept: Tensor  # of the inputs, in their old order
    weight: Tensor  # [outputs, kept]
    bias: Tensor


def narrow(weight: Tensor, bias: Tensor, inputs: Tensor, step: int, most_error: float, group: int = 1) -> Narrowed:
    """Removes `step` inputs at a time, while the mean squared error that this adds to a row of outputs is allowed."""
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
