"""Folding the padding.

Whisper pads every clip to 30 s, and fails if the padding is cut off. So one frame stands in for each run of
padding frames, K on average. It keeps its own position embedding, and its attention score is raised by the
logarithm of the run's length, which gives it the weight of the whole run. Attention sinks stand for themselves.
Without the raised scores, the divergence is about seven times as large.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import ENCODER_POSITIONS
from whisperq.decoding.features import WINDOW_FRAMES, sounding_frames
from whisperq.decoding.merging import SCHEDULE, merge_counts

# Chosen by divergence from unfolded whisper-base, on tuning clips of 1 to 12 s
DEFAULT_FOLD = 16
MARGIN = 50  # positions kept whole after the speech; a position is 20 ms
TAIL = 8  # positions kept whole at the end of the window
GROWTH = 1.5  # runs lengthen away from the speech; 1 would space them evenly


@dataclass(frozen=True)
class Layout:
    """Which of the 1,500 positions the encoder computes, and where each one's input comes from."""

    mel_frames: int  # how many the convolutions need to see
    rows: NDArray[np.int64]  # [n] rows of the convolutions' output
    positions: NDArray[np.int64]  # [n]
    log_weights: Floats  # [n] ln of how many positions each stands for
    speech: int  # how many of the first hold the audio
    merges: tuple[int, ...] = ()  # of those, how many go before each layer and before the final norm

    @property
    def thinned(self) -> bool:
        return self.folded or any(self.merges)

    def merges_before(self, layer: int) -> int:
        return self.merges[layer] if self.merges else 0

    @property
    def folded(self) -> bool:
        return len(self.positions) < ENCODER_POSITIONS


@dataclass(frozen=True)
class Thinning:
    """How a model's encoder skips frames. By default it skips none."""

    fold: int | None = None
    sinks: tuple[int, ...] = ()
    merge: int | None = None  # percent
    schedule: Sequence[float] = SCHEDULE

    def __bool__(self) -> bool:
        return bool(self.fold or self.merge)

    def lay_out(self, samples: int, layers: int) -> Layout:
        layout = lay_out(samples, self.fold, self.sinks)
        if not self.merge:
            return layout
        return replace(layout, merges=merge_counts(layout.speech, self.merge, layers, self.schedule))


def lay_out(
    samples: int,
    fold: int | None,
    sinks: Sequence[int] = (),
    margin: int = MARGIN,
    tail: int = TAIL,
    growth: float = GROWTH,
) -> Layout:
    # The convolutions reach two mel frames to each side, and halve the rate.
    speech = (sounding_frames(samples) + 3) // 2
    positions = np.arange(ENCODER_POSITIONS, dtype=np.int64)
    counts = np.ones(ENCODER_POSITIONS, np.int64)
    first, last = speech + margin, ENCODER_POSITIONS - tail
    if fold and fold > 1 and last - first >= fold:
        shares = np.linspace(0, 1, round((last - first) / fold) + 1) ** growth
        around = [edge for sink in sinks if first <= sink < last for edge in (sink, sink + 1)]
        edges = np.unique(np.append((first + (last - first) * shares).round(), around).astype(np.int64))
        positions = np.concatenate([positions[:first], (edges[:-1] + edges[1:]) // 2, positions[last:]])
        counts = np.concatenate([counts[:first], np.diff(edges), counts[last:]])

    # Two rows past the speech serve for all the padding: a plain one, and the last, which sees the window's edge.
    mel_frames = min(WINDOW_FRAMES, 2 * (speech + 2))
    final = mel_frames // 2 - 1
    rows = np.where(positions == ENCODER_POSITIONS - 1, final, np.minimum(positions, final - 1))
    return Layout(mel_frames, rows, positions, np.log(counts).astype(np.float32), min(speech, ENCODER_POSITIONS))
