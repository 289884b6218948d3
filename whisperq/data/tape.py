"""A stream of audio that can be looked into, and holds only what has been looked at."""

from collections.abc import Iterable

import numpy as np

from whisperq.data.audio import Floats


class Tape:
    def __init__(self, pieces: Iterable[Floats]) -> None:
        self._pieces = iter(pieces)
        self._held: Floats = np.zeros(0, np.float32)
        self.position = 0  # samples

    def peek(self, samples: int) -> Floats:
        """Fewer only at the end."""
        parts, size = [self._held] if len(self._held) else [], len(self._held)
        while size < samples and (piece := next(self._pieces, None)) is not None:
            parts.append(piece)
            size += len(piece)
        if parts:
            self._held = np.concatenate(parts) if parts[1:] else parts[0]
        return self._held[:samples]

    def advance(self, samples: int) -> None:
        """Over samples that `peek` has shown."""
        self._held = self._held[samples:]
        self.position += samples
