"""An 8-bit product that applies its scales and bias before it writes. torch's int8 product writes int32 sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# The most rows that each serves -> (rows, outputs and inputs of a tile, warps, stages of the pipeline).
# A few rows are bound by reading the weights, and narrow tiles spread that over the whole card.
TILES = {16: (16, 32, 256, 4, 4), 256: (64, 32, 128, 4, 4), None: (128, 128, 128, 8, 3)}


@triton.jit(do_not_specialize=["rows"])
def kernel(  # type: ignore[no-untyped-def]
    x,
    row_scales,
    weight,
    scales,
    bias,
    out,
    rows,
    outputs,
    inputs: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
):
    # Neighbouring programs share their rows, and the weights fit in the card's cache.
    across = tl.cdiv(outputs, OUTPUTS)
    row = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    output = (tl.program_id(0) % across).to(tl.int64) * OUTPUTS + tl.arange(0, OUTPUTS)
    has_row, has_output, column = row < rows, output < outputs, tl.arange(0, INPUTS)
    left_at = x + row[:, None] * inputs + column[None, :]
    right_at = weight + output[None, :] * inputs + column[:, None]
    total = tl.zeros((ROWS, OUTPUTS), tl.int32 if x.dtype.element_ty == tl.int8 else tl.float32)
    for done in range(0, inputs, INPUTS):
        inside = column < inputs - done
        left = tl.load(left_at + done, has_row[:, None] & inside[None, :], 0.0)
        right = tl.load(right_at + done, has_output[None, :] & inside[:, None], 0.0)
        total = tl.dot(left, right.to(left.dtype), total, out_dtype=total.dtype)
    result = total.to(tl.float32) * tl.load(scales + output, has_output)[None, :]
    if row_scales is not None:
        result *= tl.load(row_scales + row, has_row)[:, None]
    if bias is not None:
        result += tl.load(bias + output, has_output)[None, :]
    tl.store(out + row[:, None] * outputs + output[None, :], result, has_row[:, None] & has_output[None, :])


def launch(
    x: Tensor, row_scales: Tensor | None, weight: Tensor, scales: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """`x` [rows, inputs] has the type of `weight` [outputs, inputs] or, with no `row_scales`, is float."""
    (rows, inputs), outputs = x.shape, len(weight)
    out = x.new_empty((rows, outputs), dtype=dtype)
    *tile, warps, stages = next(tile for most, tile in TILES.items() if most is None or rows <= most)
    grid = (triton.cdiv(rows, tile[0]) * triton.cdiv(outputs, tile[1]),)
    given = x.contiguous(), row_scales if row_scales is None else row_scales.contiguous(), weight, scales, bias
    with torch.cuda.device_of(x):
        kernel[grid](*given, out, rows, outputs, inputs, *tile, num_warps=warps, num_stages=stages)
    return out


# As an operator, it is one opaque call to the compiler.
scaled_product = torch.library.custom_op("whisperq::scaled_product", launch, mutates_args=())
scaled_product.register_fake(lambda x, _, weight, __, ___, dtype: x.new_empty((x.shape[0], len(weight)), dtype=dtype))
