"""The same Whisper in each peer's format, quantized by the peer's own tools."""

import struct
import subprocess
from pathlib import Path

import numpy as np

from whisperq.checkpoint import Checkpoint
from whisperq.files import cache_folder, staged_folder

# transformers' name -> whisper.cpp's, applied in order
_GGML_NAMES = {
    "model.": "",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def ctranslate2_model(checkpoint: Checkpoint) -> Path:
    from ctranslate2.converters import TransformersConverter

    folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-ctranslate2"
    if not folder.is_dir():
        with staged_folder(folder) as stage:
            converter = TransformersConverter(
                str(checkpoint.folder), copy_files=["tokenizer.json", "preprocessor_config.json"]
            )
            converter.convert(str(stage), quantization="int8", force=True)
    return folder


def ggml_model(checkpoint: Checkpoint, kind: str) -> Path:
    """`kind` is q8_0 or q4_0. Needs `whisper-quantize` on the PATH."""
    folder = cache_folder() / "peers" / f"{checkpoint.digest[:16]}-{kind}"
    if not folder.is_dir():
        with staged_folder(folder) as stage:
            _write_float16(checkpoint, stage / "float16.bin")
            command = ["whisper-quantize", str(stage / "float16.bin"), str(stage / "model.bin"), kind]
            subprocess.run(command, check=True, capture_output=True)
            (stage / "float16.bin").unlink()
    return folder / "model.bin"


def _write_float16(checkpoint: Checkpoint, path: Path) -> None:
    from transformers import WhisperFeatureExtractor
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    def ints(*values: int) -> bytes:
        return struct.pack(f"<{len(values)}i", *values)

    shape, vocabulary = checkpoint.shape, checkpoint.vocabulary
    filters = WhisperFeatureExtractor(feature_size=shape.mels).mel_filters.T.astype("<f4")
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    with path.open("wb") as file:
        file.write(ints(0x67676D6C, shape.vocabulary, 1500, shape.width, shape.encoder_heads, shape.encoder_layers))
        file.write(ints(shape.text_positions, shape.width, shape.decoder_heads, shape.decoder_layers, shape.mels, 1))
        file.write(ints(*filters.shape) + filters.tobytes() + ints(vocabulary.end))
        for token in range(vocabulary.end):
            piece = bytes(byte_of[character] for character in vocabulary.tokenizer.id_to_token(token) or "")
            file.write(ints(len(piece)) + piece)
        for name in (*shape.other_tensors(), *(f"{linear}.weight" for linear in shape.linears())):
            values = checkpoint.weights.floats(name)
            half = values.ndim > 1 and "positions" not in name
            values = values[:, None] if "conv" in name and values.ndim == 1 else values
            for theirs, ours in _GGML_NAMES.items():
                name = name.replace(theirs, ours)
            file.write(ints(values.ndim, len(name), half, *reversed(values.shape)) + name.encode())
            file.write(values.astype(np.float16 if half else np.float32).tobytes())
