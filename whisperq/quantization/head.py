"""Rounding the token embedding, which is also the head, to 4 bits: for our own exports, and for ggml's q4_0."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from whisperq.checkpoint import EMBEDDING, Checkpoint, Linear, Rounding, Scheme
from whisperq.checkpoint.weights import GROUP, SmallHead
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.decoding import DEFAULT_FOLD, RUNAWAYS, Model, Thinning
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.teacher_forcing import RUNAWAY_TOKENS
from whisperq.options import PathLike
from whisperq.quantization.gptq import Grid, damped, round_matrix
from whisperq.runtimes.ggml.container import BLOCK
from whisperq.runtimes.torch.engine import build_engine
from whisperq.runtimes.torch.linear import Target
from whisperq.system.progress import progress

# Of the Hessian's mean diagonal. It is high because the same rows are the decoder's input, where plain error counts.
DAMPING = 1.0
_MOST_STRETCH = 1.1
_COMMON = 0.3  # of the text tokens. Byte-pair encoding numbers them in the order of their frequency.
_CLIPS = 64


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


def calibrated_table(checkpoint: Checkpoint, calibration: PathLike) -> tuple[Linear, ClipSet]:
    inputs, clips = head_inputs(checkpoint, calibration)
    return round_table(checkpoint.weights.floats(f"{EMBEDDING}.weight"), inputs), clips


def head_inputs(checkpoint: Checkpoint, calibration: PathLike) -> tuple[Tensor, ClipSet]:
    """[tokens, width], as the quantized model transcribes the clips."""
    engine: Any = build_engine(checkpoint.weights, checkpoint.vocabulary, Target.of("cpu"))
    engine.thinning = Thinning(DEFAULT_FOLD, sinks_of(checkpoint))
    seen: list[Tensor] = []
    engine.steps.network.decoder_norm.register_forward_hook(lambda _, __, output: seen.append(output.flatten(0, 1)))
    with selecting() as select:
        clips = select.calibration(calibration, _CLIPS)
        with progress("Calibrating the 4-bit head", len(clips.clips)) as advance:
            for clip in clips.clips:
                before = len(seen)
                [heard] = Model(engine, checkpoint).decode_windows([clip.audio()], [clip.language])
                if heard.stop_reason in RUNAWAYS:
                    del seen[before + RUNAWAY_TOKENS :]
                advance(1)
    return torch.cat(seen).float(), clips


def round_table(table: np.ndarray, inputs: Tensor, damping: float = DAMPING) -> Linear:
    rounded = round_matrix(torch.tensor(table), damped(inputs.T @ inputs, damping), Grid(4, BLOCK, signed_scales=True))
    scheme = Scheme(Rounding(4, "int", "group", group_size=BLOCK), None)
    return Linear(EMBEDDING, rounded.integers.to(torch.int8).numpy(), scheme=scheme, scales=rounded.scales.numpy())
