"""When each token was said, from the decoder's cross-attention, by Whisper's own method.

The text is fed once more, with no prompt and no timestamps. Each alignment head's attention over the audio is
standardized across the tokens and smoothed in time. Dynamic time warping then finds the path through their mean on
which neither text nor time goes back.
"""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import FRAME, SAMPLE_RATE, Floats
from whisperq.checkpoint import Shape, Vocabulary
from whisperq.decoding.merging import FRAME_SECONDS, frame_spans
from whisperq.decoding.transcript import Decoded

SMOOTHING = 7  # positions in the median filter
# These exchanges leave the median of seven values in the middle. NumPy's own median is twenty times slower.
_EXCHANGES = ((0, 5), (0, 3), (1, 6), (2, 4), (0, 1), (3, 5), (2, 6), (2, 3), (3, 6), (4, 5), (1, 4), (1, 3), (3, 4))

Times = tuple[tuple[float, float], ...]


def alignment_heads(vocabulary: Vocabulary, shape: Shape) -> list[tuple[int, int]]:
    """(layer, head), in order: those that the checkpoint lists, or else all in the decoder's upper half.

    A fine-tune often lists none, and a distilled model often keeps its teacher's, with layers that it no longer has.
    """
    every = list(product(range(shape.decoder_layers), range(shape.decoder_heads)))
    saved = vocabulary.generation_config.get("alignment_heads")
    if saved and isinstance(saved, list) and all(isinstance(pair, list) and tuple(pair) in every for pair in saved):
        return [pair for pair in every if list(pair) in saved]
    return [pair for pair in every if pair[0] >= shape.decoder_layers // 2]


class Alignment:
    """Of one window's text with its audio."""

    def __init__(self, vocabulary: Vocabulary, shape: Shape, decoded: Decoded, samples: int, task: str) -> None:
        self._spoken = [vocabulary.is_text(token) for token in decoded.tokens]
        self._seconds = samples / SAMPLE_RATE
        self.text = [token for token, spoken in zip(decoded.tokens, self._spoken, strict=True) if spoken]
        self.prefix = vocabulary.prefix(decoded.language, task=task)
        self.fed = [*self.prefix, *self.text, vocabulary.end][: shape.text_positions]
        self.heads = alignment_heads(vocabulary, shape)
        self.positions = max(1, samples // FRAME)  # of the encoder's, that hold audio

    def times(self, scores: Iterable[Floats], log_weights: Floats) -> Times:
        """From each head's scores [fed, n] for the encoder's frames. They are not read if there is no text."""
        if not self.text:
            return self.times_from([0])
        # A merged frame is repeated for each position that it stands for, and the padding is left out.
        middles = (np.arange(self.positions) + 0.5) * FRAME_SECONDS
        frames = frame_spans(log_weights)[:, 1].searchsorted(middles)
        # A token's row is the one that predicts it. The last predicts the end.
        rows = slice(len(self.prefix) - 1, len(self.prefix) + len(self.text))
        total = sum(median_filter(_standardized(each.take(frames, axis=1))[rows]) for each in scores)
        return self.times_from(warp(np.asarray(total)).tolist())

    def times_from(self, onsets: Sequence[int]) -> Times:
        """From the position at which each token of `text` starts, and then the end. A timestamp takes no time."""
        edges = [min(round(onset * FRAME_SECONDS, 2), self._seconds) for onset in onsets]
        before = np.cumsum([0, *self._spoken]).tolist()
        return tuple((edges[before[at]], edges[before[at + 1]]) for at in range(len(self._spoken)))


def _standardized(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    weights -= weights.mean(axis=0)
    weights /= np.sqrt(np.square(weights).mean(axis=0)) + np.finfo(np.float32).tiny ** 0.5
    return weights


def median_filter(values: Floats) -> Floats:
    """Along each row, which is mirrored at its ends."""
    padded = np.pad(values, ((0, 0), (SMOOTHING // 2,) * 2), "reflect")
    near = [padded[:, shift : shift + values.shape[1]] for shift in range(SMOOTHING)]
    for low, high in _EXCHANGES:
        near[low], near[high] = np.minimum(near[low], near[high]), np.maximum(near[low], near[high])
    return near[SMOOTHING // 2]


def warp(gains: Floats) -> NDArray[np.int64]:
    """The column at which the best path enters each row. It goes from corner to corner: right, down or both."""
    sums = np.pad(gains.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))
    # For each row and column: the best total on entering there, less the row's sum before it
    entries = np.full(gains.shape, -np.inf)
    entries[0, 0] = 0
    totals = np.empty(gains.shape)
    for row in range(len(gains)):
        if row:
            above = totals[row - 1]
            entries[row] = np.maximum(above, np.append(-np.inf, above[:-1])) - sums[row, :-1]
        totals[row] = np.maximum.accumulate(entries[row]) + sums[row, 1:]
    onsets, column = np.zeros(len(gains), np.int64), gains.shape[1] - 1
    for row in range(len(gains) - 1, 0, -1):
        column = onsets[row] = int(entries[row, : column + 1].argmax())
        column -= bool(column and totals[row - 1, column - 1] > totals[row - 1, column])
    return onsets
