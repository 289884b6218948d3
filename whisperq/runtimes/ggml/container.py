"""Writing and checking whisper.cpp's model file: a header, the mel filters, the text tokens, and then the tensors.

whisper.cpp itself loads one whose last tensor is cut short, or that has no tensors.
"""

import math
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.checkpoint import EMBEDDING, ENCODER_POSITIONS, Checkpoint
from whisperq.checkpoint.weights import Linear, Weights, round_rows
from whisperq.decoding.features import mel_matrix
from whisperq.runtimes.external import damaged, unpack

# A tensor's type -> (its name, the weights in a block, the bytes of a block)
_TENSOR_TYPES = {
    0: ("f32", 1, 4),
    1: ("f16", 1, 2),
    2: ("q4_0", 32, 18),
    3: ("q4_1", 32, 20),
    6: ("q5_0", 32, 22),
    7: ("q5_1", 32, 24),
    8: ("q8_0", 32, 34),
    10: ("q2_k", 256, 84),
    11: ("q3_k", 256, 110),
    12: ("q4_k", 256, 144),
    13: ("q5_k", 256, 176),
    14: ("q6_k", 256, 210),
}
BLOCK = 32  # weights that share a scale
MAGIC = 0x67676D6C
_TYPES = {"f32": (0, 0), "f16": (1, 1), "q4_0": (2002, 2), "q8_0": (2007, 8)}  # of a file, and of a tensor

# transformers' name -> whisper.cpp's, applied in order
_NAMES = {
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


def file_type(weights: Weights) -> str:
    """One type holds for every linear layer and the embedding, so a mixture takes the widest."""
    bits = max((scheme.weights.bits for scheme in weights.schemes.values()), default=16)
    return {4: "q4_0", 8: "q8_0", 16: "f16"}[bits]


def tensor_name(name: str) -> str:
    for theirs, ours in _NAMES.items():
        name = name.replace(theirs, ours)
    return name


def write_model(checkpoint: Checkpoint, path: Path, table: Linear | None = None) -> list[str]:
    """`table` is the embedding of a q4_0 file. Returns, in words, what float16 could not hold exactly."""
    shape, weights, kind = checkpoint.shape, checkpoint.weights, file_type(checkpoint.weights)
    rounded: set[str] = set()

    def half(values: NDArray[Any], what: str) -> NDArray[np.float16]:
        narrow = values.astype("<f2")
        if not np.array_equal(narrow, values):
            rounded.add(what)
        return narrow

    def stored(name: str) -> tuple[str, tuple[int, ...], bytes]:
        module = name.removesuffix(".weight")
        if kind != "f16" and module == EMBEDDING:
            layer = table or round_rows(weights.head(), BLOCK)
            return kind, layer.values.shape, _blocks(layer, _scales(layer).astype("<f2"), kind)
        if module in weights.schemes:
            layer = weights.linear(module)
            return kind, layer.values.shape, _blocks(layer, half(_scales(layer), "scales"), kind)
        values = weights.floats(name)
        if values.ndim > 1 and "positions" not in name:
            return "f16", values.shape, half(values, "float32 weights").tobytes()
        return "f32", (*values.shape, *[1] * ("conv" in name)), values.astype("<f4").tobytes()

    filters = mel_matrix(shape.mels)
    with path.open("wb") as file:
        file.write(_ints(MAGIC, shape.vocabulary, ENCODER_POSITIONS, shape.width, shape.encoder_heads))
        file.write(_ints(shape.encoder_layers, shape.text_positions, shape.width, shape.decoder_heads))
        file.write(_ints(shape.decoder_layers, shape.mels, _TYPES[kind][0]))
        file.write(_ints(*filters.shape) + filters.astype("<f4").tobytes() + _ints(checkpoint.vocabulary.end))
        for piece in _text_tokens(checkpoint):
            file.write(_ints(len(piece)) + piece)
        for name in (*shape.other_tensors(), *(f"{linear}.weight" for linear in shape.linears())):
            own_type, size, content = stored(name)
            label = tensor_name(name).encode()
            file.write(_ints(len(size), len(label), _TYPES[own_type][1], *reversed(size)) + label + content)
    return [f"{what} rounded to float16" for what in sorted(rounded)]


def _scales(layer: Linear) -> NDArray[np.float32]:
    """[rows, blocks]: a row's or a group's scale, repeated for each of its blocks."""
    assert layer.scales is not None
    return layer.scales[:, np.arange(0, layer.values.shape[1], BLOCK) // layer.group_size]


def _blocks(layer: Linear, scales: NDArray[np.float16], kind: str) -> bytes:
    values = layer.values.reshape(-1, BLOCK)
    if kind == "q4_0":  # byte j holds weight j and, above it, weight j + 16
        unsigned = (values + 8).astype(np.uint8)
        values = unsigned[:, : BLOCK // 2] | (unsigned[:, BLOCK // 2 :] << 4)
    return np.hstack([np.ascontiguousarray(scales).reshape(-1, 1).view(np.uint8), values.view(np.uint8)]).tobytes()


def _text_tokens(checkpoint: Checkpoint) -> list[bytes]:
    """Byte-level BPE writes printable bytes as themselves, and the rest as the characters from 256 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + at): byte for at, byte in enumerate(others)}
    vocabulary = checkpoint.vocabulary
    return [bytes(byte_of[character] for character in name) for name in vocabulary.token_names(vocabulary.end)]


def _ints(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def is_ggml(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == struct.pack("<I", MAGIC)


def weight_type(path: Path) -> str:
    """That of its linear layers."""
    size, types = path.stat().st_size, set()
    try:
        with path.open("rb") as file:
            *_, mels, bins = unpack(file, "14I")
            file.seek(4 * mels * bins, os.SEEK_CUR)
            for _ in range(unpack(file, "I")[0]):
                file.seek(unpack(file, "I")[0], os.SEEK_CUR)
            while file.tell() < size:
                rank, name_bytes, kind = unpack(file, "3I")
                if kind not in _TENSOR_TYPES or rank > 4:
                    raise damaged(path, f"it has a tensor of the unknown type {kind}, or of rank {rank}")
                _, weights, block_bytes = _TENSOR_TYPES[kind]
                file.seek(name_bytes + math.prod(unpack(file, f"{rank}I")) // weights * block_bytes, os.SEEK_CUR)
                types.add(kind)
            whole = bool(types) and file.tell() == size
    except (struct.error, OverflowError):
        whole = False
    if not whole:
        raise damaged(path, "it is cut short")
    return _TENSOR_TYPES[max(types)][0]
