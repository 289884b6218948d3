"""What a telephone line or a noisy room does to audio."""

from itertools import count

import av
import numpy as np

from whisperq.audio.waveform import FRAME, SAMPLE_RATE, Floats

_PHONE_RATE = 8_000
_PHONE_BAND = (300, 3_400)  # Hz
_TAPS = 255  # edges about 200 Hz wide
_QUIETEST_STRETCH = 0.1  # of the noise's mean power


def through_phone(audio: Floats) -> Floats:
    """The telephone band, at 8 kHz and in G.711's 8 bits. It keeps its length and its timing."""
    taps = np.arange(_TAPS) - _TAPS // 2
    low, high = (2 * edge / SAMPLE_RATE * np.sinc(2 * edge / SAMPLE_RATE * taps) for edge in _PHONE_BAND)
    band = ((high - low) * np.hamming(_TAPS)).astype(np.float32)
    # The padding outlasts the resampler's filter, which would swallow a very short clip.
    narrow = np.convolve(np.pad(audio, (0, FRAME)), band)[_TAPS // 2 :]
    frame = av.AudioFrame.from_ndarray(_unclipped(narrow)[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE

    encoder, decoder = av.CodecContext.create("pcm_mulaw", "w"), av.CodecContext.create("pcm_mulaw", "r")
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    for codec in (encoder, decoder):
        codec.sample_rate, codec.layout, codec.format = _PHONE_RATE, "mono", "s16"
    packets = [*encoder.encode(frame), *encoder.encode(None)]  # it resamples to its own rate
    received = [part for packet in packets for part in decoder.decode(packet)]
    widen = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
    wide = [out.to_ndarray()[0] for part in (*received, None) for out in widen.resample(part)]
    return _unclipped(np.concatenate(wide, dtype=np.float32)[: len(audio)])


def at_unit_power(noise: Floats) -> Floats:
    return noise / np.float32(np.sqrt(_power(noise)))


def with_noise(audio: Floats, noise: Floats, decibels: float, rng: np.random.Generator) -> Floats:
    """`noise` has unit power, and is looped. `decibels` is the ratio of the powers over the whole of `audio`."""
    starts = count(int(rng.integers(len(noise))), len(audio))
    stretches = (_looped(noise, start % len(noise), len(audio)) for start in starts)
    # Within one turn of the loop, some stretch has at least half of the mean power.
    stretch = next(each for each in stretches if _power(each) >= _QUIETEST_STRETCH)
    gain = np.sqrt(_power(audio) / _power(stretch)) * 10 ** (-decibels / 20)
    return _unclipped(audio + np.float32(gain) * stretch)


def _looped(noise: Floats, start: int, samples: int) -> Floats:
    head = noise[start : start + samples]
    return np.concatenate([head, np.resize(noise[: samples - len(head)], samples - len(head))])


def _power(audio: Floats) -> float:
    return float(np.square(audio).mean(dtype=np.float64))


def _unclipped(audio: Floats) -> Floats:
    return audio / max(np.float32(1), np.abs(audio).max())
