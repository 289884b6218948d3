"""Noticing that a recording has gone over to another language, and finding where."""

from collections.abc import Iterator, Sequence

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.audio.windows import quietest
from whisperq.checkpoint import Checkpoint
from whisperq.decoding.stretch import Attempt, Hearing, Request, Stretch
from whisperq.decoding.transcript import Decoded, Window

# An accent can give its speaker's own language 0.8 for a whole window, and a few words can give any language 0.9.
_FIRM, _FIRM_IF_BRIEF = 0.95, 0.99
_BRIEF = 10 * SAMPLE_RATE
_SHORTEST = 3 * SAMPLE_RATE  # a name or a borrowed phrase is no change of language
_SHORTEST_PHRASE, _LONGEST_PHRASE = 3 * SAMPLE_RATE // 2, 5 * SAMPLE_RATE

Piece = tuple[int, Floats]  # (first sample, audio)


def other_language(window: Window, decoded: Decoded) -> str | None:
    """The language that the window is in beyond doubt, if it was decoded in another."""
    if not decoded.detected or len(window.audio) < _SHORTEST:
        return None
    language, probability = decoded.detected
    firm = probability > (_FIRM_IF_BRIEF if len(window.audio) < _BRIEF else _FIRM)
    return language if firm and language != decoded.language else None


class ChangeSearch(Stretch):
    """Bisects the phrases of audio that ends in the new language. The model only names each one's language."""

    def __init__(
        self, pieces: Sequence[Piece], old: str, new: str, checkpoint: Checkpoint, asked: Request, hearing: Hearing
    ) -> None:
        super().__init__(checkpoint, asked, hearing)
        self.pieces, self.old, self.new = pieces, old, new
        phrases = [phrase for piece in pieces for phrase in _phrases(*piece)]
        self._phrases = [each for each in phrases if hearing.activity(*each).mean() > 0.25] or phrases
        self._low, self._high = 0, len(self._phrases) - 1  # the first phrase in the new language is among these
        self._ask()

    @property
    def change(self) -> int:
        """The new language's first sample, once there is no `attempt`."""
        return self._phrases[self._low][0] if self._low else self.pieces[0][0]

    def keep(self, decoded: Decoded) -> None:
        middle = (self._low + self._high) // 2
        self._low, self._high = (self._low, middle) if decoded.language == self.new else (middle + 1, self._high)
        self._ask()

    def _ask(self) -> None:
        start, audio = self._phrases[(self._low + self._high) // 2]
        self.attempt = Attempt(start, Window(audio, None), False) if self._low < self._high else None


def _phrases(start: int, audio: Floats) -> Iterator[Piece]:
    if len(audio) <= _LONGEST_PHRASE:
        yield start, audio
        return
    cut = quietest(audio, _SHORTEST_PHRASE, len(audio) - _SHORTEST_PHRASE)
    yield from _phrases(start, audio[:cut])
    yield from _phrases(start + cut, audio[cut:])
