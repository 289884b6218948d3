"""A calibrated head with its rarer tokens in 4 bits, stored beside a checkpoint whose own head stays float.

It is not a safetensors file, since vLLM would load any of those as part of the model.
"""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from whisperq.checkpoint.shape import Shape
from whisperq.errors import InputError, first_line

SMALL_HEAD = "head.npz"
GROUP = 64  # columns that share a scale


@dataclass(frozen=True)
class SmallHead:
    """Token `first + i` has the row `mean + spread * integers[i] * scales[i]`."""

    first: int
    integers: NDArray[np.int8]  # [tokens, width], from -8 to 7
    scales: NDArray[np.float16]  # [tokens, groups]
    mean: NDArray[np.float32]  # [width]
    spread: NDArray[np.float32]

    def write(self, folder: Path) -> None:
        np.savez_compressed(folder / SMALL_HEAD, **vars(self))

    @classmethod
    def read(cls, path: Path, shape: Shape) -> "SmallHead":
        try:
            with np.load(path, allow_pickle=False) as file:
                head = cls(**{**file, "first": int(file["first"])})
            tokens, width = len(head.integers), shape.width
            floats = head.scales, head.mean, head.spread
            shapes = [(tokens, width), (tokens, width / GROUP), (width,), (width,)]
            if [each.shape for each in (head.integers, *floats)] != shapes:
                raise ValueError("it does not fit the model")
            if not 0 < head.first < head.first + tokens < shape.vocabulary:
                raise ValueError("its tokens are not the model's")
            if not all(np.isfinite(each).all() for each in floats) or head.spread.min() <= 0:
                raise ValueError("its scales are out of range")
        except (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile) as error:
            raise InputError(f"{path} cannot be used ({first_line(error)}). Copy the checkpoint again.") from error
        return head
