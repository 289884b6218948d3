"""Merging speech frames.

Before a layer, the most alike neighbouring frames are joined. A merged frame is the mean of those that it stands for,
and its attention score is raised by the logarithm of their number, as a folded frame's is. Each runtime does this:

1. The *cost* of a boundary is Ward's: the squared distance between its two frames after the layer's norm, times
   a b / (a + b) for their sizes a and b.
2. A boundary also pays the cost of each neighbouring boundary that is cheaper, since that one is likely to go too.
   Without this, whole runs of slowly changing frames collapse, and the divergence is three times as large.
3. The boundaries of a sink cost infinitely much.
4. The cheapest boundaries go. How many depends on the window's length alone, so that shapes are known beforehand.

A share goes before each layer, since merging all at once diverges five times as much for the same saving.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats

DEFAULT_MERGE = 50
MOST_MERGE = 75
SINK_RATIO = 3.0  # a frame whose norm is this many times the window's mean is a sink
SCHEDULE = 1 / 6, 1.0  # shares of the encoder's depth between which frames are merged, unless a model has its own
FRAME_SECONDS = 0.02


def merge_counts(speech: int, percent: int, layers: int, schedule: Sequence[float] = SCHEDULE) -> tuple[int, ...]:
    """How many frames go before each layer, and before the final norm. Each step takes the same share."""
    begin, end = (max(1, round(share * layers)) for share in schedule)
    progress = np.clip((np.arange(layers + 1) - begin + 1) / (end - begin + 1), 0, 1)
    left = np.maximum(1, np.round(speech * (1 - percent / 100) ** progress)).astype(int)
    return tuple((-np.diff(left, prepend=speech)).tolist())


def frame_spans(log_weights: Floats) -> NDArray[np.float64]:
    """[n, 2]: the seconds at which each frame of the encoder's output starts and ends in its window."""
    sizes = np.exp(log_weights.astype(np.float64)).round()
    return FRAME_SECONDS * np.stack([sizes.cumsum() - sizes, sizes.cumsum()], axis=1)
