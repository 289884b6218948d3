"""The CPU kernels, called one at a time."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from whisperq.runtimes.onnx.native.library import WIDEST_PANEL, Library, Owned, Settings, Unavailable, open_library
from whisperq.runtimes.onnx.native.library import runnable_paths as _runnable_paths

STORE, ADD, GELU = range(3)


def runnable_paths():
    """With KERNELS_UNDER_TEST, the one library that it names."""
    if named := os.environ.get("KERNELS_UNDER_TEST"):
        return [named]
    with suppress(Unavailable):
        return _runnable_paths()
    return []


class Kernels:
    def __init__(self, path, threads=2, width=64):
        self.library = Library(Path(path), "portable") if path.endswith(".so") else open_library(path)
        self.pool = Owned(self.library, "pool", threads)
        self.bits = self.library.functions.wq_byte_bits()
        self.settings = Settings(width, self.bits, 1, 0, self.pool.address)

    def product(self, matrix, x, outputs, finish=STORE, onto=0):
        out = np.full((len(x), -(-outputs // WIDEST_PANEL) * WIDEST_PANEL), onto, np.float32)
        self.library("product", self.settings, matrix, x, x.shape[1], len(x), out, out.shape[1], finish)
        return out[:, :outputs]

    def attend(self, query, key, value, log_weights, integers):
        self.settings.integer_attention = integers
        out = np.empty(query.shape, np.float32)
        self.library("attend", self.settings, np.hstack([query, key, value], dtype="f"), len(out), log_weights, out)
        return out
