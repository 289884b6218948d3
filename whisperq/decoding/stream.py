"""A recording's segments, one by one as they are decoded."""

from collections.abc import Callable, Iterator

from whisperq.decoding.transcript import Segment, Transcript
from whisperq.decoding.transcription import Transcription


class Stream:
    """What `Model.stream` returns. Nothing is decoded until it is asked for."""

    def __init__(self, transcription: Transcription, advance: Callable[[], None]) -> None:
        self._transcription, self._advance, self._told = transcription, advance, 0

    def __iter__(self) -> Iterator[Segment]:
        """Those that it has not given yet."""
        while True:
            for segment in self._transcription.segments(self._told):
                self._told += 1
                yield segment
            if not self._step():
                return

    def languages(self) -> dict[str, float]:
        """The probability of each, likeliest first, in the first window that has words. A named one has 1."""
        while not self._transcription.languages and self._step():
            pass
        return self._transcription.languages

    def transcript(self) -> Transcript:
        """Decodes whatever is left."""
        while self._step():
            pass
        return self._transcription.transcript()

    def _step(self) -> bool:
        if self._transcription.error:
            raise self._transcription.error
        if self._transcription.finished:
            return False
        self._advance()
        return True
