"""How much arithmetic and data a Whisper needs, from its shape alone. A multiply and an add are two operations.

The published shapes are here so that an estimate for one needs no download. Nothing is ever run from them.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from whisperq.checkpoint import ENCODER_POSITIONS, Record, Shape, read_whisper_config
from whisperq.checkpoint.locate import full_name, locate
from whisperq.options import PathLike

_ENGLISH, _MULTILINGUAL, _V3 = 51_864, 51_865, 51_866


@dataclass(frozen=True)
class Cost:
    """For one clip. Sizes are numbers of values, since their width depends on the scheme."""

    linear_ops: int  # in the layers that a recipe quantizes
    other_ops: int  # attention, convolutions and the head
    linear_weights: int
    other_weights: int
    cache_values: int  # keys and values: written by the encoder, read by a decoder step


def encoder_pass(shape: Shape, frames: int = ENCODER_POSITIONS, mel_frames: int = 2 * ENCODER_POSITIONS) -> Cost:
    """With every decoder layer's cross-attention keys and values, which are computed once a clip."""
    width = shape.width
    heads, neurons = map(sum, zip(*map(shape.encoder_layer, range(shape.encoder_layers)), strict=True))
    linear = (4 * heads * shape.head_size + 2 * neurons + shape.decoder_layers * 2 * width) * width
    first, second = 3 * shape.mels * width, 3 * width**2  # the convolutions' weights
    return Cost(
        linear_ops=2 * frames * linear,
        other_ops=4 * frames**2 * heads * shape.head_size + 2 * mel_frames * first + mel_frames * second,
        linear_weights=linear,
        other_weights=first + second,
        cache_values=shape.decoder_layers * 2 * frames * width,
    )


def share_pruned(shape: Shape) -> float:
    """Of the encoder's arithmetic, for a full window."""
    left, whole = (work.linear_ops + work.other_ops for work in map(encoder_pass, (shape, replace(shape, kept=()))))
    return 1 - left / whole


def decoder_step(shape: Shape, frames: int = ENCODER_POSITIONS, length: int = 1) -> Cost:
    """One token, as the last of `length`."""
    width = shape.width
    linear = shape.decoder_layers * (6 * width + 2 * shape.decoder_ffn) * width
    cache, head = shape.decoder_layers * 2 * (frames + length) * width, shape.vocabulary * width
    return Cost(2 * linear, 2 * (cache + head), linear, head, cache)


def _shape(width: int, encoder_layers: int, decoder_layers: int, vocabulary: int) -> Shape:
    heads, ffn, mels = width // 64, 4 * width, 128 if vocabulary == _V3 else 80
    return Shape(mels, width, vocabulary, 448, encoder_layers, heads, ffn, decoder_layers, heads, ffn)


_SIZES = {"tiny": (384, 4), "base": (512, 6), "small": (768, 12), "medium": (1024, 24)}  # width, layers

STANDARD_SHAPES = {
    **{
        f"openai/whisper-{size}{suffix}": _shape(width, layers, layers, vocabulary)
        for size, (width, layers) in _SIZES.items()
        for suffix, vocabulary in (("", _MULTILINGUAL), (".en", _ENGLISH))
    },
    "openai/whisper-large": _shape(1280, 32, 32, _MULTILINGUAL),
    "openai/whisper-large-v2": _shape(1280, 32, 32, _MULTILINGUAL),
    "openai/whisper-large-v3": _shape(1280, 32, 32, _V3),
    "openai/whisper-large-v3-turbo": _shape(1280, 32, 4, _V3),
    "distil-whisper/distil-small.en": _shape(768, 12, 4, _ENGLISH),
    "distil-whisper/distil-medium.en": _shape(1024, 24, 2, _ENGLISH),
    "distil-whisper/distil-large-v2": _shape(1280, 32, 2, _MULTILINGUAL),
    "distil-whisper/distil-large-v3": _shape(1280, 32, 2, _V3),
    "distil-whisper/distil-large-v3.5": _shape(1280, 32, 2, _V3),
}


def find_shape(model: PathLike) -> Shape:
    if not Path(model := full_name(model)).is_dir() and str(model) in STANDARD_SHAPES:
        return STANDARD_SHAPES[str(model)]
    folder, _ = locate(model, config_only=True)
    return Shape.read(read_whisper_config(model, folder), folder).without_zeros(Record.read(folder), folder)
