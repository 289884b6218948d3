"""Audio and video files of any container, made with PyAV."""

from fractions import Fraction

import av
import numpy as np

VIDEO_RATE = 25


def write_media(path, codec, *tracks, rate=16_000, video=None, start=0, gap=None, main=None, **options):
    """A track is [n] or [n, 2] at 16 kHz. `video` is (codec, start, seconds), and `gap` is (at, seconds)."""
    with av.open(path, "w", options=options) as container:
        picture = container.add_stream(video[0], VIDEO_RATE) if video else None
        if picture:
            picture.width, picture.height = (720, 576) if video[0] == "dvvideo" else (32, 32)
            picture.pix_fmt = "yuv420p"
        streams = [container.add_stream(codec, rate, layout=_layout(track)) for track in tracks]
        for number, stream in enumerate(streams):
            stream.bit_rate = 64_000
            if number == main:
                stream.disposition = av.stream.Disposition.default.value
        packets = [packet for pair in zip(streams, tracks, strict=True) for packet in _sound(*pair, start)]
        for packet in packets:
            if gap and packet.pts * packet.time_base >= start + gap[0]:
                packet.pts = packet.dts = packet.pts + int(gap[1] / packet.time_base)
        if picture:
            packets += _pictures(picture, *video[1:])
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


def _layout(track):
    return "mono" if track.ndim == 1 else "stereo"


def _sound(stream, track, start):
    frame = av.AudioFrame.from_ndarray(track.astype(np.float32).reshape(1, -1), "flt", _layout(track))
    frame.sample_rate = 16_000
    resampler, position = av.AudioResampler("flt", rate=stream.rate, frame_size=stream.rate // 25), start * stream.rate
    for part in [*resampler.resample(frame), *resampler.resample(None)]:
        part.pts, part.time_base = round(position), Fraction(1, stream.rate)
        position += part.samples
        yield from stream.encode(part)
    yield from stream.encode(None)


def _pictures(stream, start, seconds):
    for index in range(round(seconds * VIDEO_RATE)):
        frame = av.VideoFrame.from_ndarray(np.zeros((stream.height * 3 // 2, stream.width), np.uint8), "yuv420p")
        frame.pts = start * VIDEO_RATE + index
        yield from stream.encode(frame)
    yield from stream.encode(None)


def tone(seconds, hertz=440):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(16_000 * seconds)) / 16_000)).astype(np.float32)
