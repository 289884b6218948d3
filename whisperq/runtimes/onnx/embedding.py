"""The token embedding, which is looked up outside the graphs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Shape


class Embedding:
    """Reads rows from the file that the head came from, so the table takes no memory of its own."""

    def __init__(self, path: Path, table: dict[str, Any], shape: Shape) -> None:
        rows, width = shape.vocabulary, shape.width
        self._values = np.asarray(np.memmap(path, table["type"], "r", table["offset"], (rows, width)))
        self._scales = None
        if table["type"] == "uint8":
            blocks = (rows, width // table["block"], 1)
            self._scales = np.asarray(np.memmap(path, np.float16, "r", table["scales_offset"], blocks))

    def __call__(self, tokens: NDArray[np.int64]) -> Floats:
        values = self._values[tokens].astype(np.float32)
        if self._scales is None:
            return values
        scales = self._scales[tokens]
        return ((values.reshape(*scales.shape[:-1], -1) - 128) * scales).reshape(values.shape)
