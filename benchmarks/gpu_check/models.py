"""One model in each scheme, with no quantizing library: random or read from a checkpoint, and then plainly rounded."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from whisperq.checkpoint import EMBEDDING, HEAD, Linear, Rounding, Scheme, Shape, Vocabulary, Weights, open_checkpoint

SCHEMES = {
    "float": None,
    "w8a8": Scheme(Rounding(8, "int", "channel"), Rounding(8, "int", "token", dynamic=True)),
    "fp8": Scheme(Rounding(8, "float", "channel"), Rounding(8, "float", "token", dynamic=True)),
    "w4a16": Scheme(Rounding(4, "int", "group", group_size=64), None),
}
# Plain random weights write one token over and over, whatever they hear, and would hide a faulty loop. With these
# gains the audio and the earlier tokens both choose the next, and text can beat the sum of 1,501 timestamps.
_GAINS = {HEAD: 4.0, "conv1": 6.0, "q_proj": 3.0, "encoder_attn.out_proj": 2.0}


@dataclass(frozen=True)
class RandomWeights(Weights):
    """Each tensor is seeded by its name, so that every process makes the same model."""

    def floats(self, name: str) -> np.ndarray:
        layer = name.removesuffix(".weight")
        size = self.shape.linears().get(layer) or self.shape.other_tensors()[name.replace(HEAD, EMBEDDING)]
        values = torch.randn(size, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))).numpy()
        if len(size) == 1:
            return 0.05 * values + name.endswith("norm.weight")
        if "embed_" in layer:
            return 0.5 * values
        gain = next((gain for ending, gain in _GAINS.items() if layer.endswith(ending)), 1.0)
        if layer.endswith(("out_proj", "fc2")):  # all the layers together add as much as one would
            gain /= 4 * self.shape.encoder_layers**0.5 if ".encoder." in layer else self.shape.decoder_layers**0.5
        return (values - values.mean(axis=1, keepdims=True)) * (gain / values[0].size ** 0.5)

    def linear(self, name: str) -> Linear:
        bias = None if name.endswith(("k_proj", HEAD)) else self.floats(f"{name}.bias")
        return Linear(name, self.floats(f"{name}.weight"), bias)


@dataclass(frozen=True)
class RoundedWeights(Weights):
    source: Any = None

    def floats(self, name: str) -> np.ndarray:
        return self.source.floats(name)

    def linear(self, name: str) -> Linear:
        layer, scheme = self.source.linear(name), self.schemes.get(name)
        weight = layer.dequantized()
        if scheme is None:
            return Linear(name, weight, layer.bias)
        rounding = scheme.weights
        groups = torch.from_numpy(weight).unflatten(1, (-1, rounding.group_size or weight.shape[1]))
        limit = 448 if rounding.type == "float" else (1 << rounding.bits - 1) - 1
        scales = groups.abs().amax(dim=2, keepdim=True).clamp_min(1e-6) / limit
        steps = (groups / scales).flatten(1)
        values = steps.to(torch.float8_e4m3fn).float() if rounding.type == "float" else steps.round().to(torch.int8)
        return Linear(name, values.numpy(), layer.bias, scheme, scales[:, :, 0].numpy())


def load_model(model: Shape | Path, scheme: str) -> tuple[Weights, Vocabulary]:
    """A checkpoint's own scheme is used as it is stored."""
    no_files: Any = None
    if isinstance(model, Shape):
        source: Weights = RandomWeights(no_files, model, {}, tied=False)  # a tied one only repeats itself
        vocabulary = _made_up_vocabulary(model.vocabulary)
    else:
        checkpoint = open_checkpoint(model)
        source, vocabulary = checkpoint.weights, checkpoint.vocabulary
    if source.scheme == scheme:
        return source, vocabulary
    schemes = dict.fromkeys(source.shape.linears(), own) if (own := SCHEMES[scheme]) else {}
    return RoundedWeights(no_files, source.shape, schemes, source.tied, source=source), vocabulary


def never_ending(vocabulary: Vocabulary) -> Vocabulary:
    """So that every scheme writes the same number of tokens, and a real model writes enough of them to check."""
    return replace(vocabulary, suppress=(*vocabulary.suppress, vocabulary.end))


def _made_up_vocabulary(size: int) -> Vocabulary:
    """In Whisper's order: words, the end, the start, languages, the task, the prompt's marker, and the timestamps."""
    end, start, *languages, task, previous, no_timestamps = range(size - 1501 - 8, size - 1501)
    words = {f"w{token}": token for token in range(end)} | {"<|startofprev|>": previous}
    codes = dict(zip(("en", "de", "zh"), languages, strict=True))
    tokenizer, suppress = Tokenizer(WordLevel(words, "w0")), tuple(range(start, no_timestamps))
    times, tasks = range(no_timestamps + 1, size), {"transcribe": task}
    return Vocabulary(
        tokenizer, None, start, end, no_timestamps, times, range(size, size), tasks, codes, None, suppress, (end,), {}
    )
