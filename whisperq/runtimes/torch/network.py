"""Whisper as torch modules whose shapes never change from one token to the next."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.checkpoint import EMBEDDING
from whisperq.checkpoint.weights import Weights, join_layers
from whisperq.decoding.features import HOP, N_FFT, mel_matrix
from whisperq.runtimes.torch.linear import Target, make_linear

Cache = list[Tensor]  # one for each decoder layer: [key and value, batch, heads, n, head size]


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


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    return functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)


class _Block(nn.Module):
    def __init__(self, weights: Weights, target: Target, layer: str, heads: int, many_rows: bool) -> None:
        super().__init__()
        self.attention_norm = Norm(weights, target, f"{layer}.self_attn_layer_norm")
        self.qkv = Projections(weights, target, f"{layer}.self_attn", "qkv", heads, many_rows)
        self.final_norm = Norm(weights, target, f"{layer}.final_layer_norm")
        self.out, self.fc1, self.fc2 = (
            make_linear(weights.linear(f"{layer}.{name}"), target, many_rows)
            for name in ("self_attn.out_proj", "fc1", "fc2")
        )

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.fc2(functional.gelu(self.fc1(self.final_norm(x))))


class EncoderBlock(_Block):
    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        query, key, value = self.qkv(self.attention_norm(x))
        x = self.feed_forward(x + self.out(attend(query, key, value, bias)))
        return x.clamp(-64_000, 64_000) if x.dtype == torch.float16 else x  # the large models can overflow it


class DecoderBlock(_Block):
    def __init__(self, weights: Weights, target: Target, layer: str, heads: int) -> None:
        super().__init__(weights, target, layer, heads, many_rows=False)
        self.cross_norm = Norm(weights, target, f"{layer}.encoder_attn_layer_norm")
        self.cross_query = Projections(weights, target, f"{layer}.encoder_attn", "q", heads, many_rows=False)
        self.cross_out = make_linear(weights.linear(f"{layer}.encoder_attn.out_proj"), target, many_rows=False)

    def forward(
        self, x: Tensor, positions: Tensor, past: Tensor, seen: Tensor, cross: Tensor, bias: Tensor | None
    ) -> Tensor:
        projected = self.qkv(self.attention_norm(x))
        past.index_copy_(3, positions, projected[1:])
        x = x + self.out(attend(projected[0], past[0], past[1], seen))
        x = x + self.cross_out(attend(self.cross_query(self.cross_norm(x))[0], cross[0], cross[1], bias))
        return self.feed_forward(x)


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
            EncoderBlock(weights, target, name, shape.encoder_heads, True) for name in encoders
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

    def cache_shape(self, rows: int, length: int) -> tuple[int, ...]:
        return (2, rows, self.shape.decoder_heads, length, self.shape.width // self.shape.decoder_heads)

    def features(self, audio: Tensor) -> Tensor:
        """[batch, samples] -> [batch, mels, 3000]"""
        audio = functional.pad(audio, (0, WINDOW_SAMPLES - audio.shape[1]))
        spectrum = torch.stft(audio, N_FFT, HOP, window=self.hann, return_complex=True)[..., :-1]
        level = (self.filters @ spectrum.abs().square()).clamp_min(1e-10).log10()
        return (torch.maximum(level, level.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def encode(self, features: Tensor, rows: Tensor, positions: Tensor, bias: Tensor | None, cross: Cache) -> Tensor:
        """Fills the cross-attention cache, and returns the hidden states. `bias` is folding's ln K, as [1, 1, 1, n]."""
        x = functional.gelu(functional.conv1d(features.to(self.conv1.dtype), self.conv1, self.bias1, padding=1))
        x = functional.gelu(functional.conv1d(x, self.conv2, self.bias2, stride=2, padding=1))
        x = x.transpose(1, 2).index_select(1, rows) + self.audio_positions.index_select(0, positions)
        for block in self.encoder:
            x = block(x, bias)
        hidden = self.encoder_norm(x)
        self.project(hidden, cross)
        return hidden

    def project(self, hidden: Tensor, cross: Cache) -> None:
        for projections, cache in zip(self.cross, cross, strict=True):
            cache.copy_(projections(hidden))

    def decode(
        self, tokens: Tensor, positions: Tensor, past: Cache, cross: Cache, bias: Tensor | None, keep: int = 1
    ) -> Tensor:
        """Writes the new tokens' keys and values into `past`. Returns [batch, keep, vocabulary], in float32."""
        x = functional.embedding(tokens, self.embedding) + self.text_positions.index_select(0, positions)
        seen = torch.arange(past[0].shape[3], device=x.device).unsqueeze(0) <= positions.unsqueeze(1)
        for block, own, theirs in zip(self.decoder, past, cross, strict=True):
            x = block(x, positions, own, seen, theirs, bias)
        return self.head(self.decoder_norm(x.narrow(1, -keep, keep))).float()
