"""Noticing that a recording has gone over to another language, and finding where."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import fmean

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.audio.windows import quietest
from whisperq.checkpoint import Checkpoint
from whisperq.decoding.sections import Activity, Attempt, Section
from whisperq.decoding.transcript import Decoded, Options, Window

_FIRM, _FIRM_IF_BRIEF = 0.9, 0.99  # probabilities; a few words can give any language 0.98
_BRIEF = 10 * SAMPLE_RATE
_SHORTEST = 5 * SAMPLE_RATE  # a name or a borrowed phrase is no change of language
_SHORTEST_PHRASE, _LONGEST_PHRASE = 3 * SAMPLE_RATE // 2, 5 * SAMPLE_RATE
_TRIAL_TOKENS = 96
_FLUENT = -0.75  # mean log probability of a text; English that is spelled out in its speaker's own language has less
_SUREST = 0.9999
_ENGLISH_BIAS = 3.0  # nats; a small model takes a short phrase of any language for English
_SETTLED = 4.0  # nats

Piece = tuple[int, Floats]  # (first sample, audio)


def other_language(window: Window, decoded: Decoded) -> str | None:
    """The language that the window is in beyond doubt, if it was decoded in another."""
    if not decoded.detected or len(window.audio) < _SHORTEST:
        return None
    language, probability = decoded.detected
    firm = probability > (_FIRM_IF_BRIEF if len(window.audio) < _BRIEF else _FIRM)
    return language if firm and language != decoded.language else None


class ChangeSearch(Section):
    """First whether the last piece reads better in the new language, since an accent can deceive the detection.

    Then the phrases are bisected, and the model only names each one's language.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        doubted: Decoded,
        new: str,
        checkpoint: Checkpoint,
        asked: Options,
        activity: Activity,
    ) -> None:
        """`doubted` is the last piece's text in the old language."""
        super().__init__(checkpoint, asked, activity)
        self.pieces, self.doubted, self.old, self.new = pieces, doubted, doubted.language, new
        self.change: int | None = None  # the new language's first sample, once there is no `attempt`
        phrases = [phrase for piece in pieces for phrase in _phrases(*piece)]
        self._phrases = [each for each in phrases if activity.of(*each).mean() > 0.25] or phrases
        self._odds = {len(self._phrases) - 1: _SETTLED}  # of the new language, by phrase, in nats
        self._likelihoods: list[float] = []  # of the text in each of the two
        self._try(self.old)

    @property
    def options(self) -> Options:
        if len(self._likelihoods) < 2:
            return Options(max_tokens=_TRIAL_TOKENS, deadline=self._asked.deadline, scores=True)
        return Options(max_tokens=1, deadline=self._asked.deadline, languages=(self.old, self.new))

    def keep(self, decoded: Decoded) -> None:
        if len(self._likelihoods) < 2:
            failed = decoded.stop_reason == "repetition_guard" or not decoded.tokens
            self._likelihoods.append(-math.inf if failed else fmean(decoded.logprobs or [0]))  # it may give no scores
            if len(self._likelihoods) == 1:
                self._try(self.new)
            elif self._likelihoods[1] >= max(self._likelihoods[0], _FLUENT):
                self._ask()
            else:
                self.attempt = None
            return
        sure = min(max(decoded.detected[1] if decoded.detected else 1, 0.5), _SUREST)
        odds = math.log(sure / (1 - sure)) * (1 if decoded.language == self.new else -1)
        self._odds[self._asking] = odds + _ENGLISH_BIAS * ((self.old == "en") - (self.new == "en"))
        self._ask()

    def _try(self, language: str) -> None:
        start, audio = self.pieces[-1]
        self.attempt = Attempt(start, Window(audio, language), False)

    def _ask(self) -> None:
        """About the middle one of the phrases that could still be on either side."""
        count = len(self._phrases)
        against = [0.0, *accumulate(self._odds.get(at, 0) for at in range(count - 1))]  # a change before each phrase
        likely = [at for at in range(count) if against[at] < min(against) + _SETTLED]
        best = against.index(min(against))
        self.change = self._phrases[best][0] if best else self.pieces[0][0]
        self.attempt = None
        if unheard := [at for at in range(likely[0], likely[-1]) if at not in self._odds]:
            self._asking = unheard[len(unheard) // 2]
            start, audio = self._phrases[self._asking]
            self.attempt = Attempt(start, Window(audio, None), False)


def _phrases(start: int, audio: Floats) -> Iterator[Piece]:
    if len(audio) <= _LONGEST_PHRASE:
        yield start, audio
        return
    cut = quietest(audio, _SHORTEST_PHRASE, len(audio) - _SHORTEST_PHRASE)
    yield from _phrases(start, audio[:cut])
    yield from _phrases(start + cut, audio[cut:])
