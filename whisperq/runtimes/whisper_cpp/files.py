"""Checking a ggml file. whisper.cpp itself loads one whose last tensor is cut short, or that has no tensors."""

import math
import os
import struct
from pathlib import Path

from whisperq.runtimes.ggml.container import MAGIC
from whisperq.runtimes.stock import damaged, unpack

# A tensor's type -> (its name, the weights in a block, the bytes of a block)
_TYPES = {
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
                if kind not in _TYPES or rank > 4:
                    raise damaged(path, f"it has a tensor of the unknown type {kind}, or of rank {rank}")
                _, weights, block_bytes = _TYPES[kind]
                file.seek(name_bytes + math.prod(unpack(file, f"{rank}I")) // weights * block_bytes, os.SEEK_CUR)
                types.add(kind)
            whole = bool(types) and file.tell() == size
    except (struct.error, OverflowError):
        whole = False
    if not whole:
        raise damaged(path, "it is cut short")
    return _TYPES[max(types)][0]
