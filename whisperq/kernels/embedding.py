"""The token embedding, which is looked up outside the graphs."""

from collections.abc import Hashable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Shape
from whisperq.checkpoint.weights import GROUP
from whisperq.errors import unloadable


class HeldArrays:
    """What a loaded model keeps of its files. It is read and not mapped, since a file may be written over.

    The head and the embedding are often one table, which is then held once.
    """

    def __init__(self) -> None:
        self._arrays: dict[Hashable, NDArray[Any]] = {}

    def read(self, path: Path, kind: Any, offset: int, shape: tuple[int, ...]) -> NDArray[Any]:
        if (key := (path, np.dtype(kind), offset, prod(shape))) not in self._arrays:
            self._arrays[key] = np.fromfile(path, kind, prod(shape), offset=offset)
        return self._arrays[key].reshape(shape)


@dataclass(frozen=True)
class RareRows:
    """The tokens that a small head has in 4 bits. In each group, byte i holds columns i and i + 32, offset by 8."""

    first: int
    values: NDArray[np.uint8]  # [tokens, groups, 32]
    scales: NDArray[np.float16]  # [tokens, groups, 1]
    mean: Floats  # all rows, the int8 ones too, are stored less this and over the spread
    spread: Floats


class Embedding:
    def __init__(self, held: HeldArrays, path: Path, table: dict[str, Any], shape: Shape) -> None:
        def read(kind: Any, offset: int, *size: int) -> NDArray[Any]:
            return held.read(path, kind, offset, size)

        rows, width = shape.vocabulary, shape.width
        self.rare = self._scales = None
        if rare := table.get("rare"):
            size = rare["tokens"], width // GROUP
            if not 0 <= rare["first"] < rare["first"] + rare["tokens"] < rows:
                raise unloadable(path, "its head does not fit the model")
            parts = read(np.uint8, rare["values"], *size, GROUP // 2), read(np.float16, rare["scales"], *size, 1)
            self.rare = RareRows(rare["first"], *parts, *read(np.float32, rare["channels"], 2, width))
            rows -= rare["tokens"]
        self._values = read(table["type"], table["offset"], rows, width)
        if table["type"] == "uint8":
            self._scales = read(np.float16, table["scales_offset"], rows, width // table["block"], 1)

    def __call__(self, tokens: NDArray[np.int64]) -> Floats:
        if not (rare := self.rare):
            return self._rows(tokens)
        places = tokens - rare.first
        rows = self._rows(tokens - places.clip(0, len(rare.values)))
        if (inside := (places >= 0) & (places < len(rare.values))).any():
            pairs, scales = rare.values[places[inside]], rare.scales[places[inside]]
            nibbles = np.concatenate([pairs & 15, pairs >> 4], axis=-1).astype(np.float32)
            rows[inside] = ((nibbles - 8) * scales).reshape(len(pairs), -1)
        return rows * rare.spread + rare.mean

    def _rows(self, rows: NDArray[np.int64]) -> Floats:
        values = self._values[rows].astype(np.float32)
        if self._scales is None:
            return values
        scales = self._scales[rows]
        return ((values.reshape(*scales.shape[:-1], -1) - 128) * scales).reshape(values.shape)
