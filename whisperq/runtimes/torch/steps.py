"""The network driven one step at a time by the shared loops. Nothing here is compiled."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from whisperq.audio.waveform import Floats
from whisperq.decoding import Execution, Heads, Layout, Steps
from whisperq.runtimes.torch.network import Frames, Network
from whisperq.system.machine import peak_memory_bytes


class Encoded(NamedTuple):
    cross: list[Tensor]
    bias: Tensor  # [1, 1, 1, n]
    hidden: Tensor

    @property
    def log_weights(self) -> Floats:
        return self.bias.flatten().float().cpu().numpy()


class TorchSteps(Steps):
    def __init__(self, network: Network, execution: Execution) -> None:
        self.network = network
        self.execution = execution

    @torch.no_grad()
    def encode(self, features: Floats, layout: Layout) -> Encoded:
        network = self.network
        given = network.target.put(features[None])
        # Each folded window has a length of its own, and cuDNN would plan for each.
        with torch.backends.cudnn.flags(enabled=False):
            hidden, log_weights = network.encode(given, Frames.of(layout, network.target))
        bias = hidden.new_zeros(hidden.shape[:2]) if log_weights is None else log_weights
        return self.borrow(Encoded([], bias[:, None, None], hidden))

    @torch.no_grad()
    def borrow(self, encoded: Encoded) -> Encoded:
        network, (_, bias, hidden) = self.network, encoded
        cross = [bias.new_empty(network.cache_shape(1, bias.shape[3])) for _ in network.decoder]
        network.project(hidden, cross)
        wait_for(bias.device)
        return Encoded(cross, bias, hidden)

    def start(self, encoded: list[Encoded]) -> "TorchBatch":
        return TorchBatch(self.network, encoded)

    @torch.no_grad()
    def attention(self, encoded: Encoded, tokens: Sequence[int], heads: Heads) -> Iterator[Floats]:
        network, (cross, bias, _) = self.network, encoded
        span = torch.arange(len(tokens), device=bias.device)
        past = [bias.new_empty(network.cache_shape(1, len(tokens))) for _ in range(1 + max(heads)[0])]
        inputs = network.embed(torch.tensor([tokens], device=bias.device), span, span)
        queries = network.cross_queries(inputs, past, cross, bias if bias.any() else None)
        for layer, head in heads:
            yield head_scores(queries[layer][0, head], cross[layer][0, 0, head])

    def peak_memory_bytes(self) -> int | None:
        device = self.network.target.device
        if device.type == "cuda":
            return int(torch.cuda.max_memory_reserved(device))
        return peak_memory_bytes() if device.type == "cpu" else None


class TorchBatch:
    def __init__(self, network: Network, encoded: list[Encoded]) -> None:
        self._network = network
        self._windows, self._beams, self._length = len(encoded), 1, 0
        caches, biases, _ = zip(*encoded, strict=True)
        longest = max(bias.shape[3] for bias in biases)
        self._bias = torch.cat(
            [functional.pad(bias, (0, longest - bias.shape[3]), value=-torch.inf) for bias in biases]
        )
        self._masked = bool(self._bias.any())
        self._cross = [
            torch.cat([functional.pad(cache, (0, 0, 0, longest - cache.shape[3])) for cache in layer], dim=1)
            for layer in zip(*caches, strict=True)
        ]
        self._past = self._empty_past()

    @torch.no_grad()
    def step(self, tokens: NDArray[np.int64], keep: int = 1) -> Floats:
        windows, device = self._windows, self._bias.device
        start, self._length = self._length, self._length + tokens.shape[1]
        past, cross = list(self._past[:, :, : len(tokens)]), [cache[:, :windows] for cache in self._cross]
        network, span = self._network, torch.arange(self._length, device=device)
        inputs = network.embed(torch.tensor(tokens, device=device), span[start:], span)
        x, update = network.decode(inputs, past, cross, self._bias[:windows] if self._masked else None)
        return network.logits(x[:, -keep:], update[:, -keep:]).cpu().numpy()

    def rewind(self, length: int) -> None:
        self._length = length

    def drop(self, window: int) -> None:
        last = self._windows = self._windows - 1
        if window != last:
            self._bias[window] = self._bias[last]
            for cache in self._cross:
                cache[:, window] = cache[:, last]
            for beam in range(self._beams):
                self.copy(last * self._beams + beam, window * self._beams + beam, 0)

    def fork(self, beams: int) -> None:
        written, self._beams = self._past[:, :, : self._windows, :, : self._length], beams
        self._past = self._empty_past()
        self._past[..., : self._length, :] = written.repeat_interleave(beams, dim=2)

    def copy(self, source: int, target: int, start: int) -> None:
        self._past[:, :, target, :, start : self._length] = self._past[:, :, source, :, start : self._length]

    def _empty_past(self) -> Tensor:
        """Every layer's in one tensor, so that a row is copied in one launch."""
        network = self._network
        size = network.cache_shape(self._windows * self._beams, network.shape.text_positions)
        return self._bias.new_empty((len(network.decoder), *size))


def head_scores(queries: Tensor, keys: Tensor) -> Floats:
    """[tokens, n], from one head's [tokens, head size] and [n, head size]"""
    return (queries.float() * queries.shape[1] ** -0.5 @ keys.float().T).cpu().numpy()


def wait_for(device: torch.device) -> None:
    """So that a stage's time is the device's, and not that of queueing its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
