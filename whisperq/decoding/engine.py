"""What a runtime offers: whole windows (`Engine`), or single steps (`Steps`) for our own loop to drive."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.decoding.folding import Layout
from whisperq.decoding.transcript import Decoded, Options, Stopwatch, Window
from whisperq.system.machine import peak_memory_bytes

Kernels = Literal["native", "weight-only", "emulated", "unknown"]
Heads = Sequence[tuple[int, int]]  # (layer, head) of the decoder's cross-attention


@dataclass(frozen=True)
class Execution:
    """What the runtime really does with the checkpoint."""

    runtime: str
    device: str
    scheme: str
    kernels: Kernels
    deviations: tuple[str, ...] = ()


class Engine(ABC):
    execution: Execution
    batch_size = 1  # windows to decode together, where the caller does not say

    @abstractmethod
    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        """Decodes the windows as one batch."""

    def warm_up(self, batch_size: int) -> None:
        """Does now whatever a later call of up to so many windows would otherwise wait long for."""
        return

    @property
    def refusals(self) -> Mapping[str, str]:
        """A message for each field of `Options` that its runtime can honour, but not with these files."""
        return {}

    def peak_memory_bytes(self) -> int | None:
        """On the device that does the work."""
        return peak_memory_bytes()


class Batch(Protocol):
    """The decoder's state for some sequences, all of the same length."""

    def step(self, tokens: NDArray[np.int64], keep: int = 1) -> Floats:
        """Appends `tokens` [rows, n], and returns the logits after the last `keep`: [rows, keep, vocabulary]."""

    def rewind(self, length: int) -> None:
        """Forgets all tokens but the first `length`."""

    def drop(self, window: int) -> None:
        """Removes a window's rows. The last window takes its place."""

    def fork(self, beams: int) -> None:
        """Once: each window's row becomes `beams` rows in a run, which share its cross-attention cache."""

    def copy(self, source: int, target: int, start: int) -> None:
        """Makes a row the same as another of its window, with which it has the first `start` tokens in common."""


class Steps(Protocol):
    execution: Execution
    refusals: Mapping[str, str] = {}  # these two as an `Engine`'s
    batch_size: int = 1

    def encode(self, features: Floats, layout: Layout) -> Any:
        """Runs the encoder on [mels, layout.mel_frames]. The result is for `start`.

        Its `log_weights` [n] tell `frame_spans` which part of the window each remaining frame stands for.
        """

    def borrow(self, encoded: Any) -> Any:
        """The same, from what another model with this encoder made in this runtime."""

    def start(self, encoded: list[Any]) -> Batch:
        """May empty the list, to free each result as it goes."""

    def attention(self, encoded: Any, tokens: Sequence[int], heads: Heads) -> Iterator[Floats]:
        """Feeds a whole text. Yields each head's scaled products of queries and keys, with no ln(size): [tokens, n]."""

    def peak_memory_bytes(self) -> int | None:
        return peak_memory_bytes()
