"""How much memory a variant is likely to need. Used only to decide which variants can be loaded together."""

from dataclasses import replace
from pathlib import Path

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.checkpoint.schemes import FLOAT
from whisperq.checkpoint.shape import ENCODER_POSITIONS, Shape
from whisperq.runtimes.settings import Settings

_FIXED_BYTES = {"onnx": 200e6, "transformers": 1e9, "torch": 1.5e9, "vllm": 3e9}  # libraries, contexts and graphs
_FIXED_BYTES |= {"ctranslate2": 300e6, "ggml": 300e6, "executorch": 1e9}


def cache_bytes(shape: Shape, rows: int, bytes_a_value: int) -> int:
    return rows * shape.decoder_layers * 2 * (ENCODER_POSITIONS + shape.text_positions) * shape.width * bytes_a_value


def memory_needed(checkpoint: Checkpoint, settings: Settings) -> int:
    shape, width = checkpoint.shape, 4 if settings.device == "cpu" else 2
    weights = shape.float16_bytes * width / 2 if checkpoint.scheme == FLOAT else 1.5 * checkpoint.size_bytes
    # The onnx runtime encodes one window at a time. About four copies of the widest activation are alive at once.
    encoded = 1 if settings.runtime == "onnx" else settings.batch_size
    activations = 4 * encoded * ENCODER_POSITIONS * shape.encoder_ffn * width
    own = weights + activations + 2 * cache_bytes(shape, settings.batch_size, width)
    if settings.draft:
        return int(own) + memory_needed(open_checkpoint(Path(settings.draft)), replace(settings, draft=None))
    return int(own + _FIXED_BYTES[settings.runtime])
