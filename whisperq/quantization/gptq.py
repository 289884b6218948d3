"""Rounding a matrix to integers so that its outputs change least, and the large products that this takes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

_BLOCK = 32  # columns that are taken one by one, before one product updates the rest
_SHRINKS = (1.0, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.62)  # of the scale that would clip nothing
_LEAST_SCALE = 2**-24  # float16's
_MOST_RESCALING = 0.3  # in one step, as a share of the scale, which so keeps its sign
_BAND = 256  # rows of a Hessian in one product
_ROWS = 2048  # that are rounded together, so that a head's temporaries stay small
_STEP = 32  # rows are padded to a multiple, since oneDNN keeps a primitive for each shape
_FEWEST = 128  # rows, below which padding costs more than it saves


@dataclass(frozen=True)
class Grid:
    bits: int
    group: int  # columns that share a scale
    symmetric: bool = True
    signed_scales: bool = False  # so that a group's largest weight can take the longer, negative end

    @property
    def ends(self) -> tuple[int, int]:
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1


@dataclass(frozen=True)
class Rounded:
    integers: Tensor  # [rows, width]
    scales: Tensor  # [rows, groups], which float16 holds exactly
    zero_points: Tensor  # [rows, groups]

    def dequantized(self) -> Tensor:
        grouped = self.integers.view(*self.scales.shape, -1)
        return ((grouped - self.zero_points[..., None]) * self.scales[..., None]).flatten(1)


def damped(hessian: Tensor, share: float) -> Tensor:
    """`share` is of the mean diagonal, without the inputs that were pruned."""
    result = hessian.clone()
    mean = hessian.diagonal().sum() / hessian.diagonal().count_nonzero().clamp(min=1)
    result.diagonal().add_(share * mean + torch.finfo(torch.float32).tiny ** 0.5)
    return result


@torch.no_grad()
def round_matrix(weight: Tensor, hessian: Tensor, grid: Grid) -> Rounded:
    """`hessian` is the damped product of the inputs with themselves."""
    hessian = hessian / hessian.diagonal().mean()
    order = hessian.diagonal().argsort(descending=True, stable=True)
    factor = torch.linalg.cholesky(hessian[order][:, order].flip(0, 1)).flip(0, 1)  # upper, and U @ U.T is the Hessian
    # What an error in each column costs, once the later columns have made up for it
    importance = factor.diagonal().square()[order.argsort()]
    feedback = (factor / factor.diagonal()).T.contiguous()
    parts = []
    for rows in weight.split(_ROWS):
        scales, zero_points = _search_scales(rows.unflatten(1, (-1, grid.group)), importance.view(-1, grid.group), grid)
        fit = _Fit(rows, scales, zero_points, grid)
        fit.round_in_turn(order, feedback)
        fit.refit_scales(hessian)
        fit.round_again(hessian)
        fit.refit_scales(hessian)
        parts.append((fit.steps.T + zero_points.repeat_interleave(grid.group, 1), fit.scales.T, zero_points))
    return Rounded(*(torch.cat(each).contiguous() for each in zip(*parts, strict=True)))


def _storable(scales: Tensor) -> Tensor:
    return scales.abs().clamp(min=_LEAST_SCALE).half().float().copysign(scales)


def _search_scales(groups: Tensor, importance: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """(scales, zero points) for [rows, groups, group]"""
    low, high = grid.ends
    least, most = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    if grid.symmetric:
        widest, zero = torch.maximum(most / high, least / low).abs(), torch.zeros_like(most)
    else:
        widest = _storable((most - least) / (high - low))
        zero = (low - least / widest).round().clamp(low, high)
    spans = [widest, torch.minimum(most / low, least / high)] if grid.signed_scales else [widest]
    tried = torch.stack([_storable(span * shrink) for span in spans for shrink in _SHRINKS])
    errors = [
        ((groups / scale).round_().clamp_(low - zero, high - zero).mul_(scale).sub_(groups).square_())
        .mul_(importance)
        .sum(2, keepdim=True)
        for scale in tried
    ]
    return tried.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0, ..., 0], zero[..., 0]


class _Fit:
    """Everything is transposed, so that a column's numbers are side by side. A step is an integer less its zero."""

    def __init__(self, weight: Tensor, scales: Tensor, zero_points: Tensor, grid: Grid) -> None:
        self.weight, self.scales, self.group = weight.T.contiguous(), scales.T.contiguous(), grid.group
        self.lowest, self.highest = (end - zero_points.T.contiguous() for end in grid.ends)
        self.steps = torch.zeros_like(self.weight)

    def _nearest(self, column: int, wanted: Tensor) -> Tensor:
        """Sets the column's steps, and returns its error."""
        group = column // self.group
        steps = torch.div(wanted, self.scales[group], out=self.steps[column])
        steps.round_().clamp_(self.lowest[group], self.highest[group])
        return torch.addcmul(self.weight[column], steps, self.scales[group], value=-1)

    def _errors(self) -> Tensor:
        return self.weight - self.steps * self.scales.repeat_interleave(self.group, 0)

    def round_in_turn(self, order: Tensor, feedback: Tensor) -> None:
        """GPTQ: each column makes up for the errors of those before it."""
        errors = torch.empty_like(self.weight)  # in `order`
        for first in range(0, len(order), _BLOCK):
            columns = order[first : first + _BLOCK]
            wanted = torch.addmm(self.weight[columns], feedback[first : first + _BLOCK, :first], errors[:first])
            for at, (column, own) in enumerate(zip(columns.tolist(), wanted, strict=True), first):
                errors[at] = self._nearest(column, own.addmv_(errors[first:at].T, feedback[at, first:at]))

    def round_again(self, hessian: Tensor) -> None:
        """Coordinate descent: each column makes up for the errors of all the others, the later ones too."""
        errors, pulls = self._errors(), (hessian / hessian.diagonal()[:, None]).fill_diagonal_(0)
        for first in range(0, len(errors), _BLOCK):
            block = slice(first, first + _BLOCK)
            before, wanted = errors[block].clone(), torch.addmm(self.weight[block], pulls[block], errors)
            wanted -= pulls[block, block] @ before
            for column, own in enumerate(wanted, first):
                errors[column] = self._nearest(column, own.addmv_(errors[block].T, pulls[column, block]))

    def refit_scales(self, hessian: Tensor) -> None:
        """Least squares for one group after another, with the integers held."""
        errors = self._errors()
        for group, scales in enumerate(self.scales):
            block = slice(group * self.group, (group + 1) * self.group)
            steps, most = self.steps[block], _MOST_RESCALING * scales.abs()
            slope = (steps * (hessian[block] @ errors)).sum(0)
            curvature = (steps * (hessian[block, block] @ steps)).sum(0)
            scales.copy_(_storable(scales + (slope / curvature).nan_to_num(0).clamp(-most, most)))
            errors[block] = self.weight[block] - steps * scales


def accumulate(hessian: Tensor, inputs: Tensor, weight: float = 2) -> None:
    """Adds the product of a linear layer's inputs with themselves. Only the upper triangle is computed.

    The Hessians cost more than the layers that they are taken from, and this halves their arithmetic.
    """
    rows = inputs.reshape(-1, inputs.shape[-1]).to(hessian)
    if len(rows) < _BAND:  # a decoder's few tokens: mirroring would cost more than it saves
        hessian.addmm_(rows.T, rows, alpha=weight)
        return
    for first in range(0, len(hessian), _BAND):
        last = first + _BAND
        add_product(hessian[first:last, first:], rows[:, first:last], rows[:, first:], weight)
        hessian[last:, first:last] = hessian[first:last, last:].T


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
