"""Finding an encoder's attention sinks: the frames of the padding that draw far more than their share of attention.

A few of them have a huge norm. Many more, most of them near the window's end, look like any other frame, and folding
those does as much harm. So it is the attention that is measured, on one synthetic sound. Where they lie depends on the
weights, and hardly on the audio.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import ENCODER_POSITIONS, Checkpoint, Weights
from whisperq.decoding.features import log_mel
from whisperq.errors import InputError
from whisperq.system.cache import CachedFolder
from whisperq.system.files import read_json, write_json
from whisperq.system.progress import progress

_SHARES = 5  # a sink gets this many times an even share of some layer's attention
_MOST = 96
_SOUNDING, _NEAR = 50, 100  # frames of the probe's sound, and up to which frames are attended to for being near it
_FILE = "sinks.json"


def sinks_of(checkpoint: Checkpoint) -> tuple[int, ...]:
    """From the record where there are some. Otherwise they are measured once, and cached."""
    record = checkpoint.record
    if record.sinks is not None:
        return tuple(record.sinks)
    if checkpoint.export_target:
        raise InputError(
            f"{checkpoint.name} does not list its attention sinks, without which folding can ruin the text. "
            "Export its checkpoint again, or drop --fold."
        )

    def measure(stage: Path) -> None:
        write_json(stage / _FILE, {"sinks": find_sinks(checkpoint.weights)})

    return tuple(read_json(CachedFolder("sinks", checkpoint.digest, checkpoint.shape).get(measure) / _FILE)["sinks"])


def find_sinks(weights: Weights) -> list[int]:
    shares = attention_shares(weights, _buzz())
    shares[:_NEAR] = 0
    return sorted(int(frame) for frame in np.argsort(-shares, kind="stable")[:_MOST] if shares[frame] > _SHARES)


def _buzz() -> Floats:
    """A second of something like a voice. Silence would not do: the level of the padding follows the audio's peak."""
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(120 + 60 * np.sin(5 * time)) / SAMPLE_RATE
    harmonics = sum(np.sin(number * phase) / number for number in range(1, 25))
    return (0.15 * np.sin(3 * np.pi * time) ** 2 * harmonics).astype(np.float32)


def attention_shares(weights: Weights, audio: Floats) -> Floats:
    """[1500]: the most attention that each frame gets in any layer, from the sound or from the padding. Even is 1.

    It is plain NumPy, so that every runtime gets the same sinks.
    """

    def gelu(x: Floats) -> Floats:
        return x / 2 * (1 + np.tanh(0.7978846 * x * (1 + 0.044715 * x * x)))  # within 0.0005, and far quicker

    def linear(x: Floats, name: str) -> Floats:
        layer = weights.linear(name)
        return x @ layer.dequantized().T + (0 if layer.bias is None else layer.bias)

    def norm(x: Floats, name: str) -> Floats:
        plain = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return plain * weights.floats(f"{name}.weight") + weights.floats(f"{name}.bias")

    shape, x = weights.shape, log_mel(audio, weights.shape.mels).T
    for name, stride in (("model.encoder.conv1", 1), ("model.encoder.conv2", 2)):
        taps = sliding_window_view(np.pad(x, ((1, 1), (0, 0))), 3, axis=0)[::stride]
        x = gelu(
            np.tensordot(taps, weights.floats(f"{name}.weight"), ((1, 2), (1, 2))) + weights.floats(f"{name}.bias")
        )
    x = x + weights.floats("model.encoder.embed_positions.weight")
    most, size = np.zeros(ENCODER_POSITIONS, np.float32), shape.width // shape.encoder_heads
    with progress("Finding the attention sinks", shape.encoder_layers) as advance:
        for index in range(shape.encoder_layers):
            layer = f"model.encoder.layers.{index}"
            normed = norm(x, f"{layer}.self_attn_layer_norm")
            query, key, value = (linear(normed, f"{layer}.self_attn.{part}_proj") for part in "qkv")
            received = np.zeros((2, ENCODER_POSITIONS), np.float32)
            for head in (slice(first, first + size) for first in range(0, shape.width, size)):
                attention = (query[:, head] * size**-0.5) @ key[:, head].T
                attention -= attention.max(axis=1, keepdims=True)
                # The floor keeps clear of float32's smallest numbers, which are slow.
                np.exp(np.maximum(attention, -60, out=attention), out=attention)
                attention /= attention.sum(axis=1, keepdims=True)
                received += [attention[:_SOUNDING].mean(axis=0), attention[_SOUNDING:].mean(axis=0)]
                value[:, head] = attention @ value[:, head]
            most = np.fmax(most, received.max(axis=0) * ENCODER_POSITIONS / shape.encoder_heads)
            x = x + linear(value, f"{layer}.self_attn.out_proj")
            x = x + linear(gelu(linear(norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")), f"{layer}.fc2")
            advance(1)
    return most
