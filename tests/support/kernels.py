"""The CPU kernels, called one at a time."""

import os
from pathlib import Path

import numpy as np

from whisperq.kernels.compiler import compile_library, source_digest, system_compiler
from whisperq.kernels.library import WIDEST_PANEL, Library, Owned, Settings, open_library
from whisperq.kernels.library import runnable_paths as _runnable_paths

STORE, ADD, GELU = range(3)
PLAIN_TILES = "plain-tiles"


def runnable_paths():
    """With KERNELS_UNDER_TEST, the one library that it names."""
    if named := os.environ.get("KERNELS_UNDER_TEST"):
        return [named]
    return _runnable_paths()  # it raises if they were not built


def plain_tiles():
    """The AMX path, with plain C++ for its instructions."""
    if not (file := Path(__file__).parents[2] / ".pytest_cache" / f"tiles-{source_digest()[:16]}.so").exists():
        file.parent.mkdir(exist_ok=True)
        compile_library(file, ("-Og", "-DPLAIN_TILES", "-Wno-psabi"), system_compiler())  # in a fifth of -O1's time
    return Library(file, "amx")


def tested_paths():
    paths = runnable_paths()
    return [*paths, *[PLAIN_TILES] * ("portable" in paths)]


def library_of(path):
    return (
        plain_tiles()
        if path == PLAIN_TILES
        else Library(Path(path), "portable")
        if ".so" in path
        else open_library(path)
    )


class Kernels:
    def __init__(self, path, threads=2, width=64):
        self.library = library_of(path)
        self.pool = Owned(self.library, "pool", threads)
        self.bits = self.library.functions.wq_byte_bits()
        self.settings = Settings(width, self.bits, 1, 0, self.pool.address)

    def product(self, matrix, x, outputs, finish=STORE, onto=0):
        out = np.full((len(x), -(-outputs // WIDEST_PANEL) * WIDEST_PANEL), onto, np.float32)
        self.library("product", self.settings, matrix, x, x.shape[1], len(x), out, out.shape[1], finish)
        return out[:, :outputs]

    def attend(self, query, key, value, log_weights, integers, bfloat=False):
        self.settings.integer_attention, self.settings.bfloat = integers, bfloat
        out = np.empty(query.shape, np.float32)
        self.library("attend", self.settings, np.hstack([query, key, value], dtype="f"), len(out), log_weights, out)
        return out
