"""Finding what an encoder can spare. docs/quantizing.md has the method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, lcm
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import Checkpoint, Shape
from whisperq.checkpoint.record import PruningRecord
from whisperq.data.clip import Clip
from whisperq.decoding import DEFAULT_FOLD, GreedyEngine, Layout, Model, lay_out
from whisperq.decoding.folding import Thinning
from whisperq.decoding.merging import DEFAULT_MERGE, SCHEDULE
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.diagnose.work import share_pruned
from whisperq.options import Placement
from whisperq.quantization.calibration import open_folded
from whisperq.quantization.pruning.audio import in_babble, windows_of
from whisperq.quantization.pruning.encoder import FC2, OUT, Frames, Tensors, narrow, normed, read_part
from whisperq.system.progress import progress

WORTH_IT = 0.1  # of the encoder's work
_APART, _APART_SECONDS, _APART_DECIBELS = 6, 12, 10  # clips, of which every other is in babble
# The error that a block may add, as a share of the states' spread, at an allowance of 10 millinats.
# Heads cost more than neurons for what they save: at 0.018, turbo had to give back six of its sixteen layers.
_TOLERANCES, _ALLOWANCE = {OUT: 0.011, FC2: 0.035}, 10
_READERS = {OUT: ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"), FC2: ("fc1",)}
_GROUP, _STEPS = 128, 20  # inputs go in whole groups of any built-in recipe, in at most about so many steps
_FRAMES_A_NEURON = 2
# From the layer in which a frame's norm first stands out this far, the encoder is choosing its sinks. A small change
# there moves them, which costs other languages several times what it costs the calibration's.
_SINK_FORMING = 2.0
_EARLIER = ((1 / 8, 0.65), (1 / 16, 0.4))  # merging schedules
_FOR_MERGING = 0.25  # of the allowance, at most


@dataclass(frozen=True)
class Pruned:
    record: PruningRecord
    layers: list[Tensors]  # the first of the encoder's, without what was removed
    apart: list[ForcedTranscript]

    def apply(self, model: Any) -> None:
        """To transformers' model, which keeps its shapes."""
        for module, layer in zip(model.model.encoder.layers, self.layers, strict=False):
            for name, values in layer.items():
                module.get_parameter(name).data.zero_()[tuple(map(slice, values.shape))] = values

    def with_schedule(self, saved: Checkpoint, threads: int) -> PruningRecord:
        """The earliest merging that costs the saved model no more than what is left of the allowance."""
        model, record, chosen = open_folded(saved, Placement("cpu", threads)), self.record, None

        def divergence(schedule: tuple[float, float]) -> float:
            thinning, layers = Thinning(DEFAULT_FOLD, sinks_of(saved), DEFAULT_MERGE, schedule), len(record.neurons)
            parts = (each.divergence(model, thinning.lay_out(len(each.audio), layers)) for each in self.apart)
            return sum(parts, Divergence()).millinats

        most = divergence(SCHEDULE) + min(record.allowance - record.divergence, _FOR_MERGING * record.allowance)
        for schedule in _EARLIER:
            if divergence(schedule) > most:
                break
            chosen = list(schedule)
        return replace(record, merging=chosen)


@torch.no_grad()
def prune(
    base: Checkpoint, clips: Sequence[Clip], allowance: float, seed: int, device: str, threads: int
) -> Pruned | None:
    """`allowance` is in millinats. None if less than `WORTH_IT` can go."""
    torch.set_num_threads(threads)
    shape, count = base.shape, min(_APART, len(clips) // 4)
    layers = list(_narrowed_layers(base, clips[count:], (allowance / _ALLOWANCE) ** 0.5, seed, device))
    depths = [depth for depth in range(len(layers) + 1) if share_pruned(_shape(shape, layers[:depth])) >= WORTH_IT]
    if not depths:
        return None
    teacher, rng = open_folded(base, Placement("cpu", threads)), np.random.default_rng(seed)
    with progress("Measuring what pruning costs", count + 2) as advance:
        apart = []
        for number, clip in enumerate(clips[:count]):
            audio = clip.audio()[: _APART_SECONDS * SAMPLE_RATE]
            audio = in_babble(audio, clips[:count], _APART_DECIBELS, rng) if number % 2 else audio
            apart.append(ForcedTranscript.of(teacher, audio, clip.language))
            advance(1)
        # A layer was fitted to those before it alone, so the last ones can be given back.
        for depth in depths[:: -ceil(shape.encoder_layers / 16)]:
            if (cost := _divergence(base, layers[:depth], teacher, apart, device)) <= allowance:
                heads, neurons = map(list, zip(*_shape(shape, layers[:depth]).kept, strict=True))
                record = PruningRecord(heads=heads, neurons=neurons, allowance=allowance, divergence=round(cost, 2))
                return Pruned(record, layers[:depth], apart)
    return None


def _narrowed_layers(
    base: Checkpoint, clips: Sequence[Clip], scale: float, seed: int, device: str
) -> Iterator[Tensors]:
    """Each is fitted to the states that the narrowed layers before it give. The second half has little to spare."""
    shape = base.shape
    frames = Frames.of(base.weights, list(_windows(base, clips, seed)), device)
    steps = {OUT: lcm(_GROUP, shape.head_size), FC2: _GROUP * max(1, shape.encoder_ffn // _GROUP // _STEPS)}
    with progress("Pruning the encoder", shape.encoder_layers // 2) as advance:
        for index in range(shape.encoder_layers // 2):
            layer = read_part(base.weights, f"layers.{index}", device)
            for name, group in ((OUT, shape.head_size), (FC2, 1)):
                inputs, states = frames.inputs_of(name, layer), frames.states
                if index or name == FC2:  # an error in the first layer's heads grows far more than any other
                    spread = float((states - states.median(0).values).square().sum(1).mean())
                    most = (scale * _TOLERANCES[name]) ** 2 * spread
                    found = narrow(layer[f"{name}.weight"], layer[f"{name}.bias"], inputs, steps[name], most, group)
                    layer |= {
                        key: values[found.kept] for key, values in layer.items() if key.startswith(_READERS[name])
                    }
                    layer |= {f"{name}.weight": found.weight, f"{name}.bias": found.bias}
                    inputs = inputs[:, found.kept]
                frames = frames.plus(name, layer, inputs)
            if (norms := frames.states.norm(dim=1)).max() > _SINK_FORMING * norms.median():
                return
            yield {key: values.half().float() for key, values in layer.items()}  # as they will be saved
            advance(1)


def _windows(base: Checkpoint, clips: Sequence[Clip], seed: int) -> Iterator[tuple[Floats, Layout]]:
    sinks, wanted = sinks_of(base), _FRAMES_A_NEURON * base.shape.encoder_ffn
    for number, audio in enumerate(windows_of(clips, seed)):
        yield audio, (layout := lay_out(len(audio), None if number == 2 else DEFAULT_FOLD, sinks))  # for other runtimes
        if (wanted := wanted - len(layout.rows)) <= 0 and number > 2:
            return


def _shape(shape: Shape, layers: Sequence[Tensors]) -> Shape:
    kept = [(each[f"{OUT}.weight"].shape[1] // shape.head_size, each[f"{FC2}.weight"].shape[1]) for each in layers]
    return replace(shape, kept=(*kept, *map(shape.encoder_layer, range(len(layers), shape.encoder_layers))))


def _divergence(
    base: Checkpoint, layers: Sequence[Tensors], teacher: Model, apart: Sequence[ForcedTranscript], device: str
) -> float:
    engine = teacher.engine
    assert isinstance(engine, GreedyEngine)
    frames = Frames.of(base.weights, [(each.audio, engine.lay_out(each.audio)) for each in apart], device)
    for index in range(base.shape.encoder_layers):
        frames = frames.after(
            layers[index] if index < len(layers) else read_part(base.weights, f"layers.{index}", device)
        )
    norm, total = read_part(base.weights, "layer_norm", device), Divergence()
    for forced, (states, layout) in zip(apart, frames.windows(), strict=True):
        encoded = SimpleNamespace(hidden=normed(states, norm).cpu().numpy(), log_weights=layout.log_weights)
        total += forced.divergence_after(engine.steps, engine.steps.borrow(encoded))
    return total.millinats
