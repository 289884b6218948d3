"""Weight files as NumPy arrays. safetensors' own NumPy reader has no bfloat16 or FP8; here they become float32."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whisperq.checkpoint.shape import EMBEDDING, HEAD
from whisperq.errors import InputError, first_line
from whisperq.system.files import read_json

_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": np.uint16,
    "F8_E4M3": np.uint8,
    "I64": np.int64,
    "I32": np.int32,
    "I8": np.int8,
    "U8": np.uint8,
}
_LONGEST_HEADER = 100_000_000  # the format's own limit


def _fp8_values() -> NDArray[np.float32]:
    """What each byte stands for in E4M3: a sign, 4 bits of exponent and 3 of mantissa."""
    exponent, mantissa = np.divmod(np.arange(128), 8)
    values = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    values[-1] = np.nan
    return np.concatenate([values, -values]).astype(np.float32)


@dataclass(frozen=True)
class _Stored:
    path: Path
    offset: int
    kind: str  # a key of _TYPES
    shape: tuple[int, ...]


class Tensors(Mapping[str, NDArray[Any]]):
    """Reads a tensor only when it is asked for."""

    def __init__(self, folder: Path) -> None:
        self.files = _weight_files(folder)
        self._tensors: dict[str, _Stored | NDArray[Any]] = {}
        for path in self.files:
            self._tensors |= _index(path) if path.suffix == ".safetensors" else _unpickle(path)
        if f"{HEAD}.weight" in self and f"{EMBEDDING}.weight" not in self:  # some savers keep this name of the two
            self._tensors[f"{EMBEDDING}.weight"] = self._tensors.pop(f"{HEAD}.weight")

    def __getitem__(self, name: str) -> NDArray[Any]:
        found = self._tensors[name]
        if not isinstance(found, _Stored):
            return found
        values = np.fromfile(found.path, _TYPES[found.kind], prod(found.shape), offset=found.offset)
        if found.kind == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return (_fp8_values()[values] if found.kind == "F8_E4M3" else values).reshape(found.shape)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._tensors[name].shape

    def has_8_bits(self, name: str) -> bool:
        return isinstance(found := self._tensors[name], _Stored) and found.kind.endswith(("8", "8_E4M3"))


def _weight_files(folder: Path) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = sorted({folder / Path(shard).name for shard in read_json(index).get("weight_map", {}).values()})
            if missing := [shard.name for shard in shards if not shard.is_file()]:
                raise InputError(f"{folder} lacks {', '.join(missing)}. Copy the whole checkpoint again.")
            return shards
    raise InputError(f"{folder} has no model.safetensors or pytorch_model.bin. Give a folder from save_pretrained.")


def _index(path: Path) -> dict[str, _Stored]:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length > _LONGEST_HEADER:
                raise ValueError("it has no safetensors header; a Git LFS pointer looks like this")
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        if 8 + length + max(about["data_offsets"][1] for about in header.values()) > path.stat().st_size:
            raise ValueError("it is cut short")
        if unknown := {about["dtype"] for about in header.values()} - _TYPES.keys():
            raise ValueError(f"it holds the type {min(unknown)}")
        return {
            name: _Stored(path, 8 + length + about["data_offsets"][0], about["dtype"], tuple(about["shape"]))
            for name, about in header.items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}). Download or copy it again.") from error


def _unpickle(path: Path) -> dict[str, NDArray[Any]]:
    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.float().numpy() for name, tensor in state.items()}
    except Exception as error:  # torch raises whatever its unpickler meets
        raise InputError(
            f"{path} is damaged, or holds more than tensors and is not safe to load. Save the model as safetensors."
        ) from error
