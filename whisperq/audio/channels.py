"""Mixing channels into one, without letting them cancel."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise

import av
import numpy as np
from numpy.typing import NDArray

from whisperq.audio.cautions import Caution, Kind
from whisperq.audio.waveform import SAMPLE_RATE, SILENCE_RMS, Floats

_BLOCK = SAMPLE_RATE // 10
_LEAST_BLOCKS = 4  # one vowel can cancel between two microphones
_DIFFERENT = 0.02  # of the energy, lost in the mix; a codec leaves less between two copies of one channel
# Shares of the power that survive adding up. Unrelated channels keep 1.
_GONE, _WEAKENED, _OPPOSED = 0.03, 0.2, 0.7
_SAME_SOUND = 0.9  # cosine
_LOW_EFFECTS_LEAD = 4  # in power above the rumble, over the rest of the mix


def weighted(piece: Floats, layout: str) -> Floats:
    """[samples, channels], scaled so that their mean is the layout's own downmix."""
    if piece.shape[1] < 3 or (weights := _downmix(layout)) is None:
        return piece
    if (left_out := weights == 0).any():
        # FLAC calls any six channels 5.1, so the one that a downmix leaves out may be a speaker's microphone.
        changes = np.diff(piece, axis=0, prepend=piece[:1])
        if _power(changes[:, left_out]) > _LOW_EFFECTS_LEAD * _power(changes @ (weights / weights.max())):
            weights = np.where(left_out, weights.max(), weights)
    return piece * weights


@cache
def _downmix(layout: str) -> Floats | None:
    """FFmpeg's weights, with a mean of 1. None for channels that have no places."""
    if "channels" in layout and "(" not in layout:
        return None
    try:
        count = av.AudioLayout(layout).nb_channels
        frame = av.AudioFrame.from_ndarray(np.eye(count, dtype=np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate = SAMPLE_RATE
        [mixed] = av.AudioResampler("flt", "mono", threads=1).resample(frame)
    except (av.FFmpegError, ValueError):  # it has no downmix for ambisonics, or for a lopsided layout
        return None
    weights = mixed.to_ndarray().ravel()
    return np.asarray(weights / weights.mean(), np.float32)


def mixed_down(pieces: Iterator[Floats], cautions: list[Caution]) -> Iterator[Floats]:
    """`pieces` are [samples, channels]. At their end, `cautions` gets what was chosen, if there was a choice."""
    channels, turned, before = 1, False, False
    energy = lost = 0.0
    judged = ((piece, _cancels(piece)) for piece in pieces)
    for (piece, now), (_, after) in pairwise(chain(judged, [(np.zeros((0, 1), np.float32), False)])):
        # FFmpeg's own float downmix adds 3 dB to stereo, and lets channels cancel.
        mix = piece.mean(axis=1, dtype=np.float32)
        if piece.shape[1] > 1:
            channels = max(channels, piece.shape[1])
            if _is_audible(piece):
                energy += (power := _power(piece)) * len(piece)
                lost += (power - _power(mix)) * len(piece)
            if before or now or after:  # it may start or stop within a neighbour
                mix = np.concatenate([_in_phase(block) for block in _blocks(piece)])
        turned, before = turned or now, now
        yield mix
    if turned or lost > _DIFFERENT * energy:
        what = "cancel each other, so they were mixed in phase" if turned else "differ, and they were mixed"
        way_out = f"To hear one alone, give --channel with 0 to {channels - 1}."
        cautions.append(Caution(Kind.CHANNELS, f"has {channels} channels that {what}. {way_out}"))


def _cancels(piece: Floats) -> bool:
    if piece.shape[1] == 1 or not _is_audible(piece):
        return False
    wide = piece.astype(np.float64)
    total = np.einsum("sc->s", wide)
    starts = np.arange(0, len(piece), _BLOCK)
    kept = np.add.reduceat(np.square(total), starts)
    given = np.add.reduceat(np.square(wide).ravel(), starts * piece.shape[1])
    gone = (kept < _GONE * given) & (given > _BLOCK * SILENCE_RMS**2)
    if gone.sum() >= _LEAST_BLOCKS or kept.sum() < _GONE * given.sum():
        return True
    if kept.sum() >= _WEAKENED * given.sum():
        return False
    # A mix that is only quieter has lost nothing.
    loudest = wide[:, _energies(piece).argmax()]
    return bool(abs((total * loudest).sum()) < _SAME_SOUND * np.sqrt(kept.sum() * np.square(loudest).sum()))


def _in_phase(block: Floats) -> Floats:
    energies = _energies(block)
    if _power(block.sum(axis=1)) * len(block) < _OPPOSED * energies.sum():
        # The first of the loud ones: the loudest would change from block to block, and the sign with it.
        leader = block[:, np.argmax(energies >= energies.max() / 4)]
        block = np.where(np.einsum("sc,s->c", block, leader, dtype=np.float64) < 0, -block, block)
    return block.mean(axis=1, dtype=np.float32)


def _blocks(piece: Floats) -> list[Floats]:
    return [piece[start : start + _BLOCK] for start in range(0, len(piece), _BLOCK)]


def _energies(piece: Floats) -> NDArray[np.float64]:
    return np.asarray(np.einsum("sc,sc->c", piece, piece, dtype=np.float64))


def _power(audio: Floats) -> float:
    return float(np.einsum("s,s", flat := audio.ravel(), flat, dtype=np.float64)) / flat.size


def _is_audible(piece: Floats) -> bool:
    return _power(piece) * piece.shape[1] > SILENCE_RMS**2
