"""GPTQ's Hessians, at about half the arithmetic. They cost more than the layers that they are taken from."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch

_BAND = 256  # rows of the Hessian in one product


def accumulate(
    inputs: torch.Tensor, _module: torch.nn.Module, hessian: torch.Tensor, samples: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """llm-compressor's sum for a linear layer, of which only the upper triangle is computed."""
    rows = inputs.reshape(-1, inputs.shape[-1]).to(hessian)
    if len(rows) < _BAND:  # a decoder's few tokens: mirroring would cost more than it saves
        hessian.addmm_(rows.T, rows, alpha=2)
    else:
        for first in range(0, len(hessian), _BAND):
            last = first + _BAND
            hessian[first:last, first:].addmm_(rows[:, first:last].T, rows[:, first:], alpha=2)
            hessian[last:, first:last] = hessian[first:last, last:].T
    return hessian, samples.add_(len(inputs))


@contextmanager
def symmetric_hessians() -> Iterator[None]:
    with patch("llmcompressor.modifiers.gptq.base.accumulate_hessian", accumulate):
        yield
