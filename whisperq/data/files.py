"""The documented home of `load_audio`."""

from whisperq.audio.decode import Span, load_audio

__all__ = ["Span", "load_audio"]
