"""A bundle's weights, handed to the kernels. Nothing that a file says reaches them before it is checked here."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Shape
from whisperq.errors import unloadable
from whisperq.kernels.embedding import HeldArrays
from whisperq.kernels.library import BLOCK, Kind, Library, Owned, Unavailable
from whisperq.system.files import read_json

INDEX = "tensors.json"
_DATA_FILES = ("encoder.data", "decoder.data")
_FLOATS = ("float32", "float16")
_MOST_INPUTS = 32_768  # a sum of so many products of bytes still fits 32 bits


def pack_floats(library: Library, pool: Owned, values: Floats, bias: Floats | None, kind: Kind) -> Owned:
    """[inputs, outputs]. `Kind.HALF` is for values that float16 holds exactly, and halves the traffic."""
    values = np.ascontiguousarray(values, np.float32)
    return Owned(library, "matrix", pool, kind, *values.shape[::-1], values, False, None, False, False, bias)


def float_kind(halves: bool, bfloat: bool) -> Kind:
    return Kind.BFLOAT if bfloat else Kind.HALF if halves else Kind.FLOAT


def pack_integers(
    library: Library, pool: Owned, values: NDArray[Any], scales: Floats, bias: Floats | None, bits: int, row_scale: bool
) -> Owned:
    """Unsigned [outputs, inputs], with 4 bits two to a byte, or signed [inputs, outputs]. `scales` has groups."""
    transposed, outputs = values.dtype == np.int8, len(scales)
    inputs, grouped = values.size // outputs * 8 // bits, bool((scales != scales[:, :1]).any())
    scales = np.repeat(scales, inputs // BLOCK // scales.shape[1], axis=1) if grouped else scales[:, :1].copy()
    kind, values = Kind.NIBBLE if bits == 4 else Kind.BYTE, np.ascontiguousarray(values)
    return Owned(library, "matrix", pool, kind, outputs, inputs, values, transposed, scales, grouped, row_scale, bias)


class StoredWeights:
    """The index says where each tensor is, and how each linear layer is stored. The shapes come from `shape`."""

    def __init__(self, folder: Path, shape: Shape, held: HeldArrays) -> None:
        if not (folder / INDEX).is_file():
            raise Unavailable("an earlier release made this export: export it again")
        sizes = {size for layer in shape.linears().values() for size in layer}
        odd_heads = shape.width != BLOCK * shape.encoder_heads or shape.decoder_heads != shape.encoder_heads
        if odd_heads or any(size % BLOCK or size > _MOST_INPUTS for size in sizes):
            raise Unavailable("whisperq's own do not take this model's sizes")
        self._folder, self._held, index = folder, held, read_json(folder / INDEX)
        self._tensors: Any = index.get("tensors")
        self._linears: Any = index.get("linears")
        if not (isinstance(self._tensors, dict) and isinstance(self._linears, dict)):
            raise self.damaged("its table")
        self.has_head_rows = "head" in self._tensors
        if any(self._linears.get(name, {}) is None for name in (*shape.linears(), "proj_out")):
            raise Unavailable("whisperq's own do not take this scheme")

    def damaged(self, name: str) -> Exception:
        return unloadable(self._folder / INDEX, f"{name} does not fit the model")

    def floats(self, name: str, *shape: int) -> Floats:
        return self.array(name, shape, _FLOATS).astype(np.float32)

    def array(self, name: str, shape: tuple[int, ...], types: tuple[str, ...] = _FLOATS) -> NDArray[Any]:
        return self._read(self._tensors.get(name), name, shape, types)

    def matrix(
        self, library: Library, pool: Owned, name: str, outputs: int, inputs: int, bfloat: bool = False
    ) -> Owned:
        """A layer that was joined with others is `parts` times as large in the file, and is number `part` of them."""
        match self._linears.get(name):
            case {"bits": 32 | 8 | 4 as bits, "groups": int(groups), "part": int(part), "parts": int(parts)} as layer:
                pass
            case _:
                raise self.damaged(name)
        if not (0 <= part < parts and groups > 0 and (bits == 32 or inputs % (groups * BLOCK) == 0)):
            raise self.damaged(name)
        bits, own, total = int(bits), slice(part * outputs, (part + 1) * outputs), parts * outputs

        def floats(key: str, *shape: int) -> Floats:
            return self._read(layer.get(key), name, shape, _FLOATS)[own].astype(np.float32)

        bias = floats("bias", total) if layer.get("bias") else None
        if bits == 32:
            values = self._read(layer.get("values"), name, (inputs, total), _FLOATS)[:, own]
            return pack_floats(library, pool, values, bias, float_kind(bool(layer.get("halves")), bfloat))
        if layer.get("transposed") and bits == 8:
            values = self._read(layer.get("values"), name, (inputs, total), ("int8",))[:, own]
        else:
            values = self._read(layer.get("values"), name, (total, inputs * bits // 8), ("uint8",))[own]
        scales = floats("scales", total, groups)
        return pack_integers(library, pool, values, scales, bias, bits, bool(layer.get("row_scale")))

    def head_rows(self, rows: int, width: int) -> tuple[NDArray[Any], Floats | None, int] | None:
        """(values, scales, inputs to a scale), for a head that is stored token by token."""
        size = rows, width
        if not self.has_head_rows:
            return None
        if "head_scales" not in self._tensors:
            return self._read(self._tensors["head"], "the head", size, ("float32",), kept=True), None, 0
        block = np.gcd(width, 256).item()
        scales = self.floats("head_scales", rows, width // block)
        return self._read(self._tensors["head"], "the head", size, ("uint8",), kept=True), scales, block

    def _read(
        self, place: Any, name: str, shape: tuple[int, ...], types: tuple[str, ...], kept: bool = False
    ) -> NDArray[Any]:
        """Unless it is `kept`, it is mapped, to be packed or copied at once."""
        match place:
            case {"file": str(file), "offset": int(offset), "type": str(kind), "count": int(count)} if (
                file in _DATA_FILES and kind in types and count == prod(shape) and offset >= 0 == offset % 4
            ):
                if offset + count * np.dtype(kind).itemsize <= (self._folder / file).stat().st_size:
                    if kept:
                        return self._held.read(self._folder / file, kind, offset, shape)
                    return np.asarray(np.memmap(self._folder / file, kind, "r", offset, shape))
        raise self.damaged(name)
