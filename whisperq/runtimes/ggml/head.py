"""The 4-bit token embedding that q4_0 forces. It is also the head, so it is rounded by GPTQ on the head's inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from whisperq.checkpoint import EMBEDDING, Checkpoint, Linear, Rounding, Scheme
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.decoding import DEFAULT_FOLD, RUNAWAYS, Model, Thinning
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.teacher_forcing import RUNAWAY_TOKENS
from whisperq.options import PathLike
from whisperq.rounding.gptq import Grid, damped, round_matrix
from whisperq.rounding.head import DAMPING
from whisperq.runtimes.ggml.container import BLOCK
from whisperq.runtimes.torch.engine import build_engine
from whisperq.runtimes.torch.linear import Target
from whisperq.system.progress import progress

_CLIPS = 64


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
