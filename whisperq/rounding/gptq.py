"""GPTQ's Hessians, and its rounding for a matrix that llm-compressor leaves alone, such as the head."""

import numpy as np
import torch
from torch import Tensor

_PEAK_AT = (-8.0, -8.5, -7.5, -9.0, -7.0, -9.5, 7.0, 7.5)  # the integer that a block's largest weight may land on


@torch.no_grad()
def gptq_4bit(weight: np.ndarray, inputs: Tensor, group: int, damping: float) -> tuple[np.ndarray, np.ndarray]:
    """(integers [rows, width], signed float16 scales [rows, groups]), fitted to `inputs` [tokens, width].

    `damping` is a share of the Hessian's mean diagonal.
    """
    columns = torch.tensor(weight).T.contiguous()  # [width, rows], so that a column's numbers are side by side
    hessian = inputs.double().T @ inputs.double()
    hessian += damping * hessian.diagonal().mean() * torch.eye(len(hessian))
    spread = torch.linalg.cholesky(torch.linalg.inv(hessian), upper=True).float()
    integers, scales = torch.empty_like(columns, dtype=torch.int8), []
    for first in range(0, len(columns), group):
        block, own = columns[first : first + group], spread[first : first + group, first : first + group]
        scales.append(scale := _best_scales(block, own.diagonal() ** -2))
        for at in range(group):  # the block becomes its errors, as each is pushed onto the columns after it
            integers[first + at] = rounded = (block[at] / scale).round().clamp(-8, 7)
            block[at] = (block[at] - rounded * scale) / own[at, at]
            block[at + 1 :] -= own[at, at + 1 :, None] * block[at]
        columns[first + group :] -= spread[first : first + group, first + group :].T @ block
    return integers.T.contiguous().numpy(), torch.stack(scales, 1).numpy()


def _best_scales(block: Tensor, importance: Tensor) -> Tensor:
    """For [group, rows]. A scale has a sign, so the largest weight can take -8, the longer end."""
    peak = block.gather(0, block.abs().argmax(0, keepdim=True))[0]
    tried = torch.stack([(peak / at).half().float() for at in _PEAK_AT])
    tried[tried == 0] = 2**-24  # float16's least
    errors = [importance @ ((block / scale).round().clamp(-8, 7) * scale - block).square() for scale in tried]
    return tried.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]


_BAND = 256  # rows of the Hessian in one product


def accumulate(hessian: torch.Tensor, inputs: torch.Tensor) -> None:
    """Adds twice the product of a linear layer's inputs with themselves. Only the upper triangle is computed.

    The Hessians cost more than the layers that they are taken from, and this halves their arithmetic.
    """
    rows = inputs.reshape(-1, inputs.shape[-1]).to(hessian)
    if len(rows) < _BAND:  # a decoder's few tokens: mirroring would cost more than it saves
        hessian.addmm_(rows.T, rows, alpha=2)
        return
    for first in range(0, len(hessian), _BAND):
        last = first + _BAND
        hessian[first:last, first:].addmm_(rows[:, first:last].T, rows[:, first:], alpha=2)
        hessian[last:, first:last] = hessian[first:last, last:].T
