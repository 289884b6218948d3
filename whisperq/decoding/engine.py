"""What a runtime offers: whole windows (`Engine`), or single steps (`Steps`) for our own loop to drive."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.decoding.folding import Layout
from whisperq.decoding.transcript import Decoded, Options, Stopwatch, Window
from whisperq.system.machine import peak_memory_bytes

Kernels = Literal["native", "weight-only", "emulated", "unknown"]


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

    @abstractmethod
    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        """Decodes the windows as one batch."""

    def peak_memory_bytes(self) -> int | None:
        """On the device that does the work."""
        return peak_memory_bytes()


class Batch(Protocol):
    """The decoder's state for some sequences, all of the same length."""

    def step(self, tokens: NDArray[np.int64], keep: int = 1) -> Floats:
        """Appends `tokens` [rows, n], and returns the logits after the last `keep`: [rows, keep, vocabulary]."""

    def rewind(self, length: int) -> None:
        """Forgets all tokens but the first `length`."""

    def drop(self, row: int) -> None:
        """Removes a sequence. The last row takes its place."""


class Steps(Protocol):
    execution: Execution

    def encode(self, features: Floats, layout: Layout) -> Any:
        """Runs the encoder on [mels, layout.mel_frames]. The result is for `start`.

        Its `log_weights` [n] tell `frame_spans` which stretch of the window each remaining frame stands for.
        """

    def borrow(self, encoded: Any) -> Any:
        """The same, from what another model with this encoder made in this runtime."""

    def start(self, encoded: list[Any]) -> Batch:
        """May empty the list, to free each result as it goes."""

    def peak_memory_bytes(self) -> int | None:
        return peak_memory_bytes()
