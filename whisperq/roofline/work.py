"""How much arithmetic and data a Whisper needs, from its shape alone. A multiply and an add are two operations."""

from dataclasses import dataclass, replace

from whisperq.checkpoint import ENCODER_POSITIONS, Shape


@dataclass(frozen=True)
class Work:
    """For one clip. Sizes are numbers of values, since their width depends on the scheme."""

    linear_ops: int  # in the layers that a recipe quantizes
    other_ops: int  # attention, convolutions and the head
    linear_weights: int
    other_weights: int
    cache_values: int  # keys and values: written by the encoder, read by a decoder step


def encoder_pass(shape: Shape, frames: int = ENCODER_POSITIONS, mel_frames: int = 2 * ENCODER_POSITIONS) -> Work:
    """With every decoder layer's cross-attention keys and values, which are computed once a clip."""
    width = shape.width
    heads, neurons = map(sum, zip(*map(shape.encoder_layer, range(shape.encoder_layers)), strict=True))
    linear = (4 * heads * shape.head_size + 2 * neurons + shape.decoder_layers * 2 * width) * width
    first, second = 3 * shape.mels * width, 3 * width**2  # the convolutions' weights
    return Work(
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


def decoder_step(shape: Shape, frames: int = ENCODER_POSITIONS, length: int = 1) -> Work:
    """One token, as the last of `length`."""
    width = shape.width
    linear = shape.decoder_layers * (6 * width + 2 * shape.decoder_ffn) * width
    cache, head = shape.decoder_layers * 2 * (frames + length) * width, shape.vocabulary * width
    return Work(2 * linear, 2 * (cache + head), linear, head, cache)
