"""Choosing and loading the kernels for this CPU. source/library.cpp has the other side of each call."""

import ctypes
import os
from ctypes import Structure, c_char_p, c_float, c_int, c_int32, c_void_p
from enum import IntEnum
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.errors import InputError
from whisperq.kernels.compiler import PATHS, PORTABLE, library_file, source_digest

KERNELS_VARIABLE = "WHISPERQ_KERNELS"
ORT = "stock"
BLOCK = 64  # inputs that share a scale, and also the size of a head
WIDEST_PANEL = 32  # outputs that a product writes at once


class Kind(IntEnum):
    FLOAT = 0
    HALF = 1
    BYTE = 2
    NIBBLE = 3
    BFLOAT = 4


class Unavailable(Exception):
    """Why ONNX Runtime's graphs run instead"""


class Settings(Structure):
    _fields_ = (
        *((name, c_int32) for name in ("width", "byte_bits", "integer_attention", "text_positions")),
        ("pool", c_void_p),
        ("bfloat", c_int32),
    )


class Norm(Structure):
    _fields_ = (("weight", c_void_p), ("bias", c_void_p))


class Attention(Structure):
    _fields_ = (("norm", Norm), *((name, c_void_p) for name in ("query", "key", "value", "out")))


class Layer(Structure):
    _fields_ = (("self", Attention), ("cross", Attention), ("final_norm", Norm), ("fc1", c_void_p), ("fc2", c_void_p))


# A letter for the result, and then one for each argument
_SIGNATURES = {
    "source_digest": "s",
    "cpu_runs": "is",
    "byte_bits": "i",
    "free": "vp",
    "pool": "ppi",
    "matrix": "pppiiipipiip",
    "product": "ipppiipii",
    "norm": "ipppi",
    "attend": "ippipp",
    "encoder_layer": "ipppippi",
    "merge": "ippppiiif",
    "cross_cache": "ppppipippi",
    "decode": "ippippiipiip",
    "scores": "ippiipiip",
    "head": "pppippiipiipp",
    "logits": "ipppppipi",
}
_TYPES: dict[str, Any] = {"s": c_char_p, "i": c_int, "f": c_float, "p": c_void_p, "v": None}


class Library:
    def __init__(self, file: Path, path: str) -> None:
        self.path = path
        try:
            self.functions = ctypes.CDLL(str(file))
        except OSError as error:
            raise Unavailable("whisperq's own cannot be loaded here: reinstall it") from error
        self.functions.wq_source_digest.restype = c_char_p
        if self.functions.wq_source_digest().decode() != source_digest():
            raise Unavailable("whisperq's own were built from other sources: reinstall it")
        for name, letters in _SIGNATURES.items():
            function = getattr(self.functions, f"wq_{name}")
            function.restype, *function.argtypes = map(_TYPES.get, letters)

    def __call__(self, name: str, *arguments: Any) -> int:
        if not (result := getattr(self.functions, f"wq_{name}")(*map(_passed, arguments))):
            raise MemoryError(f"The CPU kernels ran out of memory or threads in '{name}'.")
        return int(result)


class Owned:
    """Something that the library made. It lives as long as this does, and so does all that it `keeps`."""

    def __init__(self, library: Library, name: str, *arguments: Any, keeps: object = None) -> None:
        self._free, self._handle, self._keeps = library.functions.wq_free, c_void_p(), keeps
        self.address = library(name, ctypes.byref(self._handle), *arguments)

    def __del__(self) -> None:
        self._free(self._handle)


def _passed(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        assert argument.flags.c_contiguous and argument.flags.aligned
        return argument.ctypes.data
    if isinstance(argument, Structure):
        return ctypes.addressof(argument)
    return argument.address if isinstance(argument, Owned) else argument


@cache
def open_library(path: str) -> Library:
    return Library(library_file(path), path)


def runnable_paths() -> list[str]:
    """Those that were built and that this CPU has, the fastest first."""
    if not library_file(PORTABLE).is_file():
        raise Unavailable("whisperq's own were not built: install it again without WHISPERQ_KERNELS=stock")
    runs = open_library(PORTABLE).functions.wq_cpu_runs
    return [path for path in PATHS if library_file(path).is_file() and runs(path.encode())]


def choose_library() -> Library:
    if (asked := os.environ.get(KERNELS_VARIABLE)) == ORT:
        raise Unavailable(f"{KERNELS_VARIABLE} asks for them")
    try:
        paths = runnable_paths()
    except Unavailable as reason:
        if asked:
            raise InputError(f"{KERNELS_VARIABLE} asks for the {asked} kernels, but {reason}.") from None
        raise
    if asked and asked not in paths:
        raise InputError(f"{KERNELS_VARIABLE} is '{asked}'. On this CPU it can be {', '.join(paths)} or {ORT}.")
    fast = [asked] if asked else [path for path in paths if path != PORTABLE]
    if not fast:
        raise Unavailable("whisperq's own have no fast path for this CPU")
    if library := next(filter(computes_rightly, map(open_library, fast)), None):
        return library
    raise Unavailable(f"whisperq's {fast[-1]} kernels compute wrongly on this CPU")


def computes_rightly(library: Library) -> bool:
    """Some paths were written with no CPU to try them on."""
    return bool(np.allclose(_sample_results(library), _sample_results(open_library(PORTABLE)), atol=0.05))


@cache
def _sample_results(library: Library) -> NDArray[np.float32]:
    """Every kind of attention and of product, on rows that fill two of AMX's tiles and a part of a third."""
    pool, frames, inputs = Owned(library, "pool", 1), 45, 3 * BLOCK
    x = np.sin(np.arange(frames * inputs, dtype=np.float32) ** 1.3)
    values = (np.arange(BLOCK * inputs) ** 2 % 251).astype(np.uint8)
    scales = np.linspace(5e-4, 25e-4, 3 * BLOCK, dtype=np.float32)
    results, bits = [], library.functions.wq_byte_bits()
    for integers, bfloat in product((0, 1), repeat=2):
        results.append(out := np.empty((frames, BLOCK), np.float32))
        settings = Settings(BLOCK, bits, integers, 0, pool.address, bfloat)
        library("attend", settings, x, frames, np.zeros(frames, np.float32), out)
    for kind, grouped, row_scale in ((Kind.BYTE, 0, 1), (Kind.BYTE, 0, 0), (Kind.NIBBLE, 1, 0), (Kind.BFLOAT, 0, 0)):
        own = values / np.float32(2000) if kind == Kind.BFLOAT else values
        sizes = scales * (16 if kind == Kind.NIBBLE else 1)
        matrix = Owned(library, "matrix", pool, kind, BLOCK, inputs, own, False, sizes, grouped, row_scale, None)
        results.append(out := np.empty((frames, BLOCK), np.float32))
        library("product", settings, matrix, x, inputs, frames, out, BLOCK, 0)
    return np.array(results)
