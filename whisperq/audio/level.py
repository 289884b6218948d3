"""Bringing samples that are far too large or too small into the range that Whisper was trained on."""

import math
from collections.abc import Iterable

import numpy as np

from whisperq.audio.cautions import Caution, Kind, warn
from whisperq.audio.waveform import FRAME, SAMPLE_RATE, SILENCE_RMS, Floats, is_silent
from whisperq.audio.windows import voice_activity

_LOUDEST = 16  # a float recorder's overs stay below, and Whisper reads them
_NEVER_SILENT = SILENCE_RMS * math.sqrt(FRAME)  # as a peak
_FAINTEST = 1e-15  # codecs leave less in digital silence
_CLICK_FRAMES = 10  # the loudest, which do not set the level
_CREST = 100  # a frame whose peak is this far above its median holds a spike, and no loud sound
_RINGING = 32  # samples, over which resampling spreads a spike to each side
_WORD_FRAMES = 15
_SLIPS = (2.0**-15, 2.0**-23, 2.0**-31, 2.0**15)  # integers that were not divided, or were divided twice


def is_usual(pieces: Iterable[Floats]) -> bool:
    """A glance. Where it fails, `gain_for` decides."""
    return _NEVER_SILENT <= max(map(_peak, pieces), default=0) <= _LOUDEST


def gain_for(pieces: Iterable[Floats], step: float = 0) -> float:
    """1, or a power of two, which rounds nothing. `pieces` are [samples, channels], stored in multiples of `step`."""
    highest, frames, silent, voiced = np.zeros(0, np.float32), 0, True, 0
    for piece in pieces:
        peaks = np.maximum.reduceat(np.abs(piece).ravel(), np.arange(0, piece.size, FRAME * piece.shape[1]))
        if peaks.max() > _LOUDEST:
            peaks = np.where(peaks > _CREST * (medians := _medians(piece)), medians, peaks)
        highest, frames = np.sort(np.concatenate([highest, peaks]))[-_CLICK_FRAMES:], frames + len(peaks)
        peak = float(peaks.max())
        silent = silent and peak < _NEVER_SILENT and all(map(is_silent, piece.T))
        # Faint hiss stays as it is: made loud, it would draw invented text.
        if silent and voiced < _WORD_FRAMES and peak > max(_FAINTEST, 4 * step):
            voiced += max(int(voice_activity(channel / peak).sum()) for channel in piece.T)
    level = float(highest[-min(len(highest), 1 + frames // 4)]) if frames else 0
    if not (level > _LOUDEST or (silent and voiced >= _WORD_FRAMES and level > _FAINTEST)):
        return 1
    return next((gain for gain in _SLIPS if 1 / 32 <= level * gain <= 1), 2.0 ** -math.ceil(math.log2(2 * level)))


def scaled(audio: Floats, gain: float) -> Floats:
    """With its spikes muted: Whisper hears nothing that is 80 dB below a window's peak."""
    if gain == 1 and _peak(audio) <= _LOUDEST:
        return audio
    wide = audio * np.float64(gain)
    spikes = np.abs(wide).reshape(len(wide), -1).max(axis=1) > _LOUDEST
    wide[np.convolve(spikes, np.ones(2 * _RINGING + 1))[_RINGING:-_RINGING] > 0] = 0
    return wide.astype(np.float32)


def scaling_caution(gain: float) -> Caution:
    how = f"divided by {1 / gain:,.7g}" if gain < 1 else f"multiplied by {gain:,.7g}"
    fault = "far outside the usual range of -1 to 1" if gain < 1 else "far too quiet for the usual range of -1 to 1"
    return Caution(Kind.LEVEL, f"has samples {fault}, so they were scaled ({how}). Check how it was made.")


def in_usual_range(audio: Floats) -> Floats:
    """A caller's array, with a warning if it had to be scaled."""
    if is_usual([audio]):
        return audio
    gain = gain_for(audio[start : start + SAMPLE_RATE, None] for start in range(0, len(audio), SAMPLE_RATE))
    if gain != 1:
        warn([scaling_caution(gain)], "The audio array")
    return scaled(audio, gain)


def _medians(piece: Floats) -> Floats:
    sizes = np.pad(np.abs(piece).max(axis=1), (0, -len(piece) % FRAME), mode="median")
    return np.asarray(np.median(sizes.reshape(-1, FRAME), axis=1))


def _peak(audio: Floats) -> float:
    return float(max(audio.max(), -audio.min()))
