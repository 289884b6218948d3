"""How far the model's output moves when one block alone is rounded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from whisperq.checkpoint import Checkpoint
from whisperq.decoding import DEFAULT_FOLD, lay_out
from whisperq.decoding.sinks import sinks_of
from whisperq.quantization.calibration import Example
from whisperq.quantization.folded import folded_inputs, forward
from whisperq.quantization.search.plans import GROUP_SIZE, Block, blocks_of
from whisperq.runtimes.transformers.engine import load_pretrained
from whisperq.system.progress import progress

_ROUNDED = (4, 8)


@torch.no_grad()
def measure_sensitivity(
    base: Checkpoint, examples: Sequence[Example], device: str = "cpu"
) -> dict[Block, dict[int, float]]:
    """Block -> bits -> KL divergence in millinats a token, with plain rounding. GPTQ then does better than this."""
    blocks, sinks = blocks_of(base.shape), sinks_of(base)
    model = load_pretrained(base, torch.float32).to(device)
    nats: dict[tuple[Block, int], float] = defaultdict(float)
    tokens = 0
    with progress("Measuring each block's sensitivity", len(examples) * len(blocks)) as advance:
        for example in examples:
            audio = example.clip.audio()
            inputs = folded_inputs(audio, example.tokens, base.shape.mels, lay_out(len(audio), DEFAULT_FOLD, sinks))
            kept = len(example.tokens) - len(base.vocabulary.prefix(example.language)) + 1
            run = _Run(model, {name: tensor[None].to(device) for name, tensor in inputs.items()}, kept)
            tokens += kept
            for block in blocks:
                for bits in _ROUNDED:
                    with _rounded(model, block, bits):
                        nats[block, bits] += run.divergence(block)
                advance(1)
    return {block: {bits: 1000 * nats[block, bits] / tokens for bits in _ROUNDED} | {16: 0.0} for block in blocks}


class _Run:
    """One clip through the float model. Each layer's arguments are kept, so that a rerun starts at its block."""

    def __init__(self, model: Any, inputs: dict[str, torch.Tensor], kept: int) -> None:
        self._model, self._kept = model, kept
        self._encoder, self._decoder = model.model.encoder, model.model.decoder
        self._given: dict[Any, tuple[torch.Tensor, ...]] = {}
        with ExitStack() as hooks:
            for layer in (*self._encoder.layers, *self._decoder.layers):
                hooks.enter_context(layer.register_forward_pre_hook(self._keep, with_kwargs=True))
            self._expected = self._log_probabilities(forward(model, **inputs))

    def _keep(self, layer: Any, given: tuple[torch.Tensor, ...], named: dict[str, torch.Tensor]) -> None:
        self._given[layer] = *given, *named.values()

    def divergence(self, block: Block) -> float:
        """Nats, summed over the tokens"""
        first = block.layer if block.stack == "decoder" else 0
        states, causal_mask, frames, log_weights = self._given[self._decoder.layers[first]]
        if block.stack == "encoder":
            frames = self._given[self._encoder.layers[block.layer]][0]
            for layer in self._encoder.layers[block.layer :]:
                frames = layer(frames, log_weights)
            frames = self._encoder.layer_norm(frames)
        for layer in self._decoder.layers[first:]:
            states = layer(states, causal_mask, frames, log_weights)
        found = self._log_probabilities(self._decoder.layer_norm(states))
        return max(0.0, (self._expected.exp() * (self._expected - found)).sum().item())

    def _log_probabilities(self, states: torch.Tensor) -> torch.Tensor:
        """In float64: an 8-bit block's divergence is near float32's own noise."""
        return self._model.proj_out(states[0, -self._kept :]).double().log_softmax(-1)


@contextmanager
def _rounded(model: Any, block: Block, bits: int) -> Iterator[None]:
    with ExitStack() as undo:
        for name, _, inputs in block.linears:
            linear = model.get_submodule(name)
            undo.callback(setattr, linear.weight, "data", linear.weight.data)
            linear.weight.data = round_to_nearest(linear.weight.data, bits, GROUP_SIZE if bits == 4 else inputs)
            if bits == 8:
                undo.enter_context(
                    linear.register_forward_pre_hook(lambda _, x: round_to_nearest(x[0], 8, x[0].shape[-1]))
                )
        yield


def round_to_nearest(values: torch.Tensor, bits: int, group: int) -> torch.Tensor:
    """compressed-tensors' symmetric rounding, with a scale for each `group` values of the last dimension."""
    groups, top = values.reshape(-1, group), 2 ** (bits - 1)
    scales = groups.abs().amax(1, keepdim=True).clamp(min=1e-12) / (top - 0.5)
    return ((groups / scales).round().clamp(-top, top - 1) * scales).reshape(values.shape)
