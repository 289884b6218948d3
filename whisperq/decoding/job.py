"""One recording on its way through the decoder, window by window."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from whisperq.checkpoint.vocabulary import Vocabulary
from whisperq.data.audio import SAMPLE_RATE, Floats, as_waveform, is_silent
from whisperq.data.windows import split_at_pauses
from whisperq.decoding.transcript import Decoded, Segment, StopReason, Transcript, Window
from whisperq.files import PathLike
from whisperq.languages import UNSPACED

Audio = PathLike | Floats

_TIMESTAMP_SECONDS = 0.02


def seconds_of(audio: Audio) -> float:
    """Roughly, and without decoding."""
    if not isinstance(audio, str | os.PathLike):
        return len(audio) / SAMPLE_RATE
    from whisperq.data.files import stated_seconds

    return stated_seconds(Path(audio))


def _pieces(audio: Audio) -> Iterable[Floats]:
    if not isinstance(audio, str | os.PathLike):
        return [as_waveform(audio)]
    from whisperq.data.files import stream_audio  # a process that is only given arrays needs no PyAV

    return stream_audio(Path(audio))


class Job:
    def __init__(self, audio: Audio, language: str | None, vocabulary: Vocabulary, timestamps: bool) -> None:
        self._file = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        self._vocabulary = vocabulary
        self._language = vocabulary.language(language)
        self._timestamps = timestamps
        self._segments: list[Segment] = []
        self._decoded: list[Decoded] = []

        self._windows = split_at_pauses(_pieces(audio))

    def windows(self) -> Iterator[tuple[float, Window]]:
        """(start in seconds, window). Drawn lazily, so later windows get the language that earlier ones found."""
        for start, audio in self._windows:
            if self.stop_reason == "timeout":
                return
            yield start / SAMPLE_RATE, Window(audio, self._language)

    def add(self, start: float, window: Window, decoded: Decoded) -> None:
        self._decoded.append(decoded)
        if self._language is None and not is_silent(window.audio):
            self._language = decoded.language
        end = start + len(window.audio) / SAMPLE_RATE
        self._segments += [segment for segment in self._split(decoded, start, end) if segment.text]

    @property
    def stop_reason(self) -> StopReason:
        reasons = [decoded.stop_reason for decoded in self._decoded if decoded.stop_reason != "eos"]
        return "timeout" if "timeout" in reasons else next(iter(reasons), "eos")

    def transcript(self, elapsed_s: float, stages_s: dict[str, float]) -> Transcript:
        language = self._language or self._decoded[0].language
        return Transcript(
            file=self._file,
            text=("" if language in UNSPACED else " ").join(segment.text for segment in self._segments),
            language=language,
            segments=tuple(self._segments),
            tokens=tuple(token for decoded in self._decoded for token in decoded.tokens),
            stop_reason=self.stop_reason,
            elapsed_s=elapsed_s,
            stages_s=stages_s,
            windows=len(self._decoded),
            unfolded_windows=sum(decoded.unfolded_again for decoded in self._decoded),
        )

    def _split(self, decoded: Decoded, start: float, end: float) -> Iterator[Segment]:
        """One segment for each pair of timestamps or, without them, one for the window."""
        vocabulary = self._vocabulary
        opened = start
        words: list[int] = []
        for token in decoded.tokens:
            if self._timestamps and vocabulary.is_timestamp(token):
                time = min(end, start + (token - vocabulary.no_timestamps - 1) * _TIMESTAMP_SECONDS)
                yield Segment(round(opened, 2), round(time, 2), vocabulary.decode(words).strip())
                opened, words = time, []
            else:
                words.append(token)
        yield Segment(round(opened, 2), round(end, 2), vocabulary.decode(words).strip())
