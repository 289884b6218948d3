"""Rounding the token embedding, which is also the head, to 4 bits for all but the common and the special tokens."""

import numpy as np
import torch
from torch import Tensor

from whisperq.checkpoint.small_head import GROUP, SmallHead
from whisperq.rounding.gptq import Grid, damped, round_matrix

# Of the Hessian's mean diagonal. It is high because the same rows are the decoder's input, where plain error counts.
DAMPING = 1.0
_MOST_STRETCH = 1.1
_COMMON = 0.3  # of the text tokens. Byte-pair encoding numbers them in the order of their frequency.


@torch.no_grad()
def round_head(table: Tensor, text_tokens: int, hessian: Tensor) -> SmallHead:
    """The rows share a large mean, and a few channels vary far more than the rest. Both are taken out first."""
    first, mean, spread = max(1, round(_COMMON * text_tokens)), table.mean(0), table.std(0).clamp(min=1e-6)
    rows = (table[first:text_tokens] - mean) / spread
    grid = Grid(4, GROUP, signed_scales=True)
    rounded = round_matrix(rows, damped(hessian, DAMPING) * spread.outer(spread), grid)
    # Clipping shortens a row, which lowers its token's logit just when that token is likely.
    along = rows * spread.square()
    stretch = ((along * rows).sum(1) / (along * rounded.dequantized()).sum(1)).nan_to_num(1).clamp(1, _MOST_STRETCH)
    integers, scales = rounded.integers.numpy().astype(np.int8), (rounded.scales * stretch[:, None]).half().numpy()
    return SmallHead(first, integers, scales, mean.numpy(), spread.numpy())
