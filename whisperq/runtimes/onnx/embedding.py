"""The token embedding, which is looked up outside the graphs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Shape
from whisperq.checkpoint.small_head import GROUP
from whisperq.runtimes.bundles import unloadable


@dataclass(frozen=True)
class RareRows:
    """The tokens that a small head has in 4 bits. In each group, byte i holds columns i and i + 32, offset by 8."""

    first: int
    values: NDArray[np.uint8]  # [tokens, groups, 32]
    scales: NDArray[np.float16]  # [tokens, groups, 1]
    mean: Floats  # all rows, the int8 ones too, are stored less this and over the spread
    spread: Floats


class Embedding:
    """Reads rows from the file that the head came from, so the table takes no memory of its own."""

    def __init__(self, path: Path, table: dict[str, Any], shape: Shape) -> None:
        def mapped(kind: Any, offset: int, *size: int) -> NDArray[Any]:
            return np.asarray(np.memmap(path, kind, "r", offset, size))

        rows, width = shape.vocabulary, shape.width
        self.rare = self._scales = None
        if rare := table.get("rare"):
            size = rare["tokens"], width // GROUP
            if not 0 <= rare["first"] < rare["first"] + rare["tokens"] < rows:
                raise unloadable(path, "its head does not fit the model")
            parts = mapped(np.uint8, rare["values"], *size, GROUP // 2), mapped(np.float16, rare["scales"], *size, 1)
            self.rare = RareRows(rare["first"], *parts, *mapped(np.float32, rare["channels"], 2, width))
            rows -= rare["tokens"]
        self._values = mapped(table["type"], table["offset"], rows, width)
        if table["type"] == "uint8":
            self._scales = mapped(np.float16, table["scales_offset"], rows, width // table["block"], 1)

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
