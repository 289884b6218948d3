"""Whisper as torch modules whose shapes never change from one token to the next."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import sqrt
from operator import call
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.checkpoint import EMBEDDING
from whisperq.checkpoint.weights import Weights, join_layers
from whisperq.decoding import Layout
from whisperq.decoding.features import HOP, N_FFT, mel_matrix
from whisperq.decoding.merging import SINK_RATIO
from whisperq.runtimes.torch.linear import Target, make_linear

Cache = list[Tensor]  # one for each decoder layer: [key and value, batch, heads, n, head size]
Embedded = tuple[Tensor, Tensor, Tensor, Tensor]  # of the tokens, of their positions, the positions, the causal mask
Run = Callable[..., Any]  # calls a function with some arguments, as it is or compiled

FOLD_CHANNELS = 8  # the fast attention kernels take heads whose size is a multiple of this


@dataclass(frozen=True)
class Frames:
    """A layout, on the device"""

    layout: Layout
    rows: Tensor
    positions: Tensor
    sizes: Tensor  # in float32

    @classmethod
    def of(cls, layout: Layout, target: Target) -> "Frames":
        return cls(layout, *map(target.put, (layout.rows, layout.positions, np.exp(layout.log_weights).round())))


class _Part(nn.Module):
    def keep(self, weights: Weights, target: Target, **names: str) -> None:
        for attribute, name in names.items():
            self.register_buffer(attribute, target.put(weights.floats(name), target.dtype))


class Norm(_Part):
    def __init__(self, weights: Weights, target: Target, name: str) -> None:
        super().__init__()
        self.keep(weights, target, weight=f"{name}.weight", bias=f"{name}.bias")

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weight, self.bias)


class Projections(nn.Module):
    """Some of an attention's q, k and v, in one product where they are stored alike: [parts, batch, heads, n, size]."""

    def __init__(
        self, weights: Weights, target: Target, attention: str, parts: str, heads: int, many_rows: bool
    ) -> None:
        super().__init__()
        layers = join_layers([weights.linear(f"{attention}.{part}_proj") for part in parts])
        self.products = nn.ModuleList(make_linear(layer, target, many_rows) for layer in layers)
        self.split = (len(parts), heads, -1)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [product(x) for product in self.products]
        joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=-1)
        return joined.unflatten(-1, self.split).permute(2, 0, 3, 1, 4)


def widen(projected: Tensor, log_weights: Tensor | None) -> Tensor:
    """Keys and values with ln(size) [batch, n] in further channels, since a mask would rule out Flash attention."""
    if log_weights is None:
        return projected
    further = functional.pad(log_weights[:, None, :, None].expand(-1, -1, -1, FOLD_CHANNELS), (projected.shape[-1], 0))
    return functional.pad(projected, (0, FOLD_CHANNELS)) + further  # unlike a concatenation, it compiles to one kernel


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    size = query.shape[-1]
    if key.shape[-1] > size:  # once scaled, the further channels add ln K to each score
        query = functional.pad(query, (0, FOLD_CHANNELS), value=size**0.5 / FOLD_CHANNELS)
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=1 / sqrt(size))
    return mixed[..., :size].transpose(1, 2).flatten(2)


def without_cudnn_attention() -> AbstractContextManager[None]:
    """On an H100 torch prefers cuDNN, which plans anew for each length. Without it, Flash comes first."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


class _Block(nn.Module):
    """It takes and gives the residual stream as two terms, so that their sum is one kernel with the next norm."""

    def __init__(self, weights: Weights, target: Target, layer: str, heads: int, many_rows: bool) -> None:
        super().__init__()
        self.attention_norm = Norm(weights, target, f"{layer}.self_attn_layer_norm")
        self.qkv = Projections(weights, target, f"{layer}.self_attn", "qkv", heads, many_rows)
        self.final_norm = Norm(weights, target, f"{layer}.final_layer_norm")
        self.out, self.fc1, self.fc2 = (
            make_linear(weights.linear(f"{layer}.{name}"), target, many_rows)
            for name in ("self_attn.out_proj", "fc1", "fc2")
        )

    def feed_forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, self.fc2(functional.gelu(self.fc1(self.final_norm(x))))


def _clamped_sum(x: Tensor, update: Tensor) -> Tensor:
    x = x + update
    return x.clamp(-64_000, 64_000) if x.dtype == torch.float16 else x  # the large encoders can overflow it


class EncoderBlock(_Block):
    def forward(
        self, x: Tensor, update: Tensor, mask: Tensor | None, log_weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        x = _clamped_sum(x, update)
        projected = self.qkv(self.attention_norm(x))
        key, value = widen(projected[1:], log_weights)
        return self.feed_forward(x + self.out(attend(projected[0], key, value, mask)))


class DecoderBlock(_Block):
    def __init__(self, weights: Weights, target: Target, layer: str, heads: int) -> None:
        super().__init__(weights, target, layer, heads, many_rows=False)
        self.cross_norm = Norm(weights, target, f"{layer}.encoder_attn_layer_norm")
        self.cross_query = Projections(weights, target, f"{layer}.encoder_attn", "q", heads, many_rows=False)
        self.cross_out = make_linear(weights.linear(f"{layer}.encoder_attn.out_proj"), target, many_rows=False)

    def forward(
        self,
        x: Tensor,
        update: Tensor,
        positions: Tensor,
        past: Tensor,
        seen: Tensor,
        cross: Tensor,
        mask: Tensor | None,
        queries: list[Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        x = x + update
        projected = self.qkv(self.attention_norm(x))
        past.index_copy_(3, positions, projected[1:])
        key, value = past[:, :, :, : seen.shape[1]]
        x = x + self.out(attend(projected[0], key, value, seen))
        # A window's beams are a run of rows. They meet its cache as if they were the tokens of one row.
        query = self.cross_query(self.cross_norm(x).reshape(cross.shape[1], -1, x.shape[2]))[0]
        if queries is not None:
            queries.append(query)
        x = x + self.cross_out(attend(query, cross[0], cross[1], mask)).reshape(x.shape)
        return self.feed_forward(x)


def _project(projections: Projections, hidden: Tensor, log_weights: Tensor | None) -> Tensor:
    return widen(projections(hidden), log_weights)


class Network(_Part):
    def __init__(self, weights: Weights, target: Target, borrows: bool = False) -> None:
        """With `borrows`, the encoder's own layers are left out."""
        super().__init__()
        self.shape = shape = weights.shape
        self.target = target
        encoders = [f"model.encoder.layers.{index}" for index in range(0 if borrows else shape.encoder_layers)]
        decoders = [f"model.decoder.layers.{index}" for index in range(shape.decoder_layers)]
        for at in (1, 2):
            names = {f"conv{at}": f"model.encoder.conv{at}.weight", f"bias{at}": f"model.encoder.conv{at}.bias"}
            self.keep(weights, target, **names)
        self.keep(weights, target, audio_positions="model.encoder.embed_positions.weight")
        self.keep(weights, target, text_positions="model.decoder.embed_positions.weight")
        self.encoder = nn.ModuleList(
            EncoderBlock(weights, target, name, shape.encoder_layer(index)[0], True)
            for index, name in enumerate(encoders)
        )
        self.encoder_norm = Norm(weights, target, "model.encoder.layer_norm")
        self.cross = nn.ModuleList(
            Projections(weights, target, f"{name}.encoder_attn", "kv", shape.decoder_heads, True) for name in decoders
        )
        self.decoder = nn.ModuleList(DecoderBlock(weights, target, name, shape.decoder_heads) for name in decoders)
        self.decoder_norm = Norm(weights, target, "model.decoder.layer_norm")
        self.head = make_linear(weights.head(), target, many_rows=False)
        if weights.tied:
            self.register_buffer("embedding", self.head.weight)
        else:
            self.keep(weights, target, embedding=f"{EMBEDDING}.weight")

        self.register_buffer("filters", target.put(mel_matrix(shape.mels)))
        self.register_buffer("hann", torch.hann_window(N_FFT, device=target.device))

    def cache_shape(self, rows: int, length: int, widened: bool = False) -> tuple[int, ...]:
        heads = self.shape.decoder_heads
        return (2, rows, heads, length, self.shape.width // heads + FOLD_CHANNELS * widened)

    def features(self, audio: Tensor) -> Tensor:
        """[batch, samples] -> [batch, mels, 3000]"""
        audio = functional.pad(audio, (0, WINDOW_SAMPLES - audio.shape[1]))
        spectrum = torch.stft(audio, N_FFT, HOP, window=self.hann, return_complex=True)[..., :-1]
        level = (self.filters @ spectrum.abs().square()).clamp_min(1e-10).log10()
        return (torch.maximum(level, level.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def encode(
        self, features: Tensor, frames: Frames, widens: bool = False, run: Run = call
    ) -> tuple[Tensor, Tensor | None]:
        """The hidden states, and their ln(size) [batch, n]. That reaches attention by `widen`, or else as a mask."""
        x = functional.gelu(functional.conv1d(features.to(self.conv1.dtype), self.conv1, self.bias1, padding=1))
        x = functional.gelu(functional.conv1d(x, self.conv2, self.bias2, stride=2, padding=1))
        x = x.transpose(1, 2).index_select(1, frames.rows)
        update = functional.embedding(frames.positions.expand(len(x), -1), self.audio_positions)
        layout, speech, sizes = frames.layout, frames.layout.speech, frames.sizes.repeat(len(x), 1)
        log_weights = sizes.log().to(x.dtype) if layout.thinned else None
        for index, block in enumerate([*self.encoder, None]):
            if count := layout.merges_before(index):
                x = _clamped_sum(x, update)
                normed = (block.attention_norm if block else self.encoder_norm)(x)
                x, sizes = merge_frames(x, normed, sizes, speech, count)
                update, log_weights, speech = torch.zeros_like(x), sizes.log().to(x.dtype), speech - count
            if block:
                mask = None if widens or log_weights is None else log_weights[:, None, None]
                with without_cudnn_attention():
                    x, update = run(EncoderBlock.forward, block, x, update, mask, log_weights if widens else None)
        return self.encoder_norm(_clamped_sum(x, update)), log_weights

    def project(self, hidden: Tensor, cross: Cache, log_weights: Tensor | None = None, run: Run = call) -> None:
        """Fills the cross-attention cache."""
        for projections, cache in zip(self.cross, cross, strict=True):
            cache.copy_(run(_project, projections, hidden, log_weights))

    def decode(
        self, inputs: Embedded, past: Cache, cross: Cache, mask: Tensor | None = None, run: Run = call
    ) -> tuple[Tensor, Tensor]:
        """Writes the new tokens' keys and values into `past`. The result is for `logits`."""
        x, update, positions, seen = inputs
        with without_cudnn_attention():
            for block, own, theirs in zip(self.decoder, past, cross, strict=True):
                x, update = run(DecoderBlock.forward, block, x, update, positions, own, seen, theirs, mask)
        return x, update

    def cross_queries(self, inputs: Embedded, past: Cache, cross: Cache, mask: Tensor | None) -> list[Tensor]:
        """As `decode`, for as many layers as there are caches. Returns each one's [batch, heads, n, head size]."""
        x, update, positions, seen = inputs
        queries: list[Tensor] = []
        with without_cudnn_attention():
            for block, own, theirs in zip(self.decoder, past, cross, strict=False):
                x, update = block(x, update, positions, own, seen, theirs, mask, queries)
        return queries

    def embed(self, tokens: Tensor, positions: Tensor, span: Tensor) -> Embedded:
        """`tokens` [batch, n] stand at `positions` [n], and attend to those of `span` that are not after them."""
        placed = functional.embedding(positions.expand_as(tokens), self.text_positions)
        seen = torch.where(span <= positions[:, None], 0, -torch.inf).to(placed.dtype)
        return functional.embedding(tokens, self.embedding), placed, positions, seen

    def logits(self, x: Tensor, update: Tensor) -> Tensor:
        """[batch, n, vocabulary], in float32"""
        return self.head(self.decoder_norm(x + update)).float()


def merge_frames(x: Tensor, normed: Tensor, sizes: Tensor, speech: int, count: int) -> tuple[Tensor, Tensor]:
    """`x` [batch, n, width] and its float32 `sizes` [batch, n], with `count` fewer frames.

    decoding/merging.py has the method. Here the shapes are known beforehand, as a CUDA graph needs.
    """
    cheapest = _costs(x[:, :speech].float(), normed[:, :speech].float(), sizes[:, :speech]).topk(count, largest=False)
    starts = torch.ones_like(sizes, dtype=torch.int64).scatter(1, cheapest.indices + 1, 0)
    groups, (batch, frames, width) = starts.cumsum(1) - 1, x.shape
    merged = sizes.new_zeros(batch, frames - count).scatter_add(1, groups, sizes)
    sums = sizes.new_zeros(batch, frames - count, width)
    sums.scatter_add_(1, groups[:, :, None].expand(-1, -1, width), x * sizes[:, :, None])
    return (sums / merged[:, :, None]).to(x.dtype), merged


def _costs(x: Tensor, normed: Tensor, sizes: Tensor) -> Tensor:
    before, after = sizes[:, :-1], sizes[:, 1:]
    own = normed.diff(dim=1).square().sum(2) * before * after / (before + after)
    padded = functional.pad(own, (1, 1), value=torch.inf)
    left, right = padded[:, :-2], padded[:, 2:]
    costs = own + torch.where(left < own, left, 0) + torch.where(right <= own, right, 0)
    lengths = torch.linalg.vector_norm(x, dim=2)
    sinks = lengths > SINK_RATIO * lengths.mean(1, keepdim=True)
    return costs.masked_fill(sinks[:, :-1] | sinks[:, 1:], torch.inf)
