"""The published Whispers' shapes, so that an estimate for one needs no download. Nothing is ever run from these."""

from pathlib import Path

from whisperq.checkpoint import Record, Shape, read_whisper_config
from whisperq.checkpoint.locate import full_name, locate
from whisperq.options import PathLike

_ENGLISH, _MULTILINGUAL, _V3 = 51_864, 51_865, 51_866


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
