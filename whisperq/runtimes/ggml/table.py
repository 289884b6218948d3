"""The 4-bit token embedding that q4_0 forces. It is also the head, so it is rounded by GPTQ on the head's inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.schemes import Rounding, Scheme
from whisperq.checkpoint.shape import EMBEDDING
from whisperq.checkpoint.weights import Linear
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.decoding.forcing import RUNAWAY_TOKENS
from whisperq.decoding.model import Model
from whisperq.decoding.transcript import RUNAWAYS
from whisperq.files import PathLike
from whisperq.progress import progress
from whisperq.runtimes.capacity import BLOCK
from whisperq.runtimes.torch import build_engine
from whisperq.runtimes.torch.linear import Target

_CLIPS = 64
# Of the Hessian's mean diagonal. It is high because the same rows are the decoder's input, where plain error counts.
DAMPING = 1.0
_PEAK_AT = (-8.0, -8.5, -7.5, -9.0, -7.0, -9.5, 7.0, 7.5)  # the integer that a block's largest weight may land on


def calibrated_table(checkpoint: Checkpoint, calibration: PathLike) -> tuple[Linear, ClipSet]:
    inputs, clips = head_inputs(checkpoint, calibration)
    return round_table(checkpoint.weights.floats(f"{EMBEDDING}.weight"), inputs), clips


def head_inputs(checkpoint: Checkpoint, calibration: PathLike) -> tuple[Tensor, ClipSet]:
    """[tokens, width], as the quantized model transcribes the clips."""
    engine: Any = build_engine(checkpoint.weights, checkpoint.vocabulary, Target.of("cpu"), DEFAULT_FOLD)
    seen: list[Tensor] = []
    engine.steps.network.decoder_norm.register_forward_hook(lambda _, __, output: seen.append(output.flatten(0, 1)))
    with selecting(0, None) as select:
        clips = select.calibration(calibration, _CLIPS)
        with progress("Calibrating the 4-bit head", len(clips.clips)) as advance:
            for clip in clips.clips:
                before = len(seen)
                [heard] = Model(engine, checkpoint).decode_windows([clip.audio()], [clip.language])
                if heard.stop_reason in RUNAWAYS:
                    del seen[before + RUNAWAY_TOKENS :]
                advance(1)
    return torch.cat(seen).float(), clips


@torch.no_grad()
def round_table(table: np.ndarray, inputs: Tensor, damping: float = DAMPING) -> Linear:
    columns = torch.tensor(table).T.contiguous()  # [width, tokens], so that a column's numbers are side by side
    hessian = inputs.double().T @ inputs.double()
    hessian += damping * hessian.diagonal().mean() * torch.eye(len(hessian))
    spread = torch.linalg.cholesky(torch.linalg.inv(hessian), upper=True).float()
    integers, scales = torch.empty_like(columns, dtype=torch.int8), []
    for first in range(0, len(columns), BLOCK):
        block, own = columns[first : first + BLOCK], spread[first : first + BLOCK, first : first + BLOCK]
        scales.append(scale := _best_scales(block, own.diagonal() ** -2))
        for at in range(BLOCK):  # the block becomes its errors, as each is pushed onto the columns after it
            integers[first + at] = rounded = (block[at] / scale).round().clamp(-8, 7)
            block[at] = (block[at] - rounded * scale) / own[at, at]
            block[at + 1 :] -= own[at, at + 1 :, None] * block[at]
        columns[first + BLOCK :] -= spread[first : first + BLOCK, first + BLOCK :].T @ block
    scheme = Scheme(Rounding(4, "int", "group", group_size=BLOCK), None)
    return Linear(EMBEDDING, integers.T.contiguous().numpy(), scheme=scheme, scales=torch.stack(scales, 1).numpy())


def _best_scales(block: Tensor, importance: Tensor) -> Tensor:
    """For [BLOCK, tokens]. q4_0's scales have a sign, so the largest weight can take -8, the longer end."""
    peak = block.gather(0, block.abs().argmax(0, keepdim=True))[0]
    tried = torch.stack([(peak / at).half().float() for at in _PEAK_AT])
    tried[tried == 0] = 2**-24  # float16's least
    errors = [importance @ ((block / scale).round().clamp(-8, 7) * scale - block).square() for scale in tried]
    return tried.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]
