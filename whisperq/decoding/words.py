"""From the times of tokens to the times of words.

The alignment leaves no time between tokens, so a pause counts as part of a punctuation mark or of a word beside it.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import FRAME, SAMPLE_RATE
from whisperq.checkpoint import Vocabulary
from whisperq.decoding.subtitles import ends_a_sentence
from whisperq.decoding.transcript import Decoded

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han. The script decides, since a text may mix them with spaced ones.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]"
)
_SPOKEN_MARKS = "&%#@*/"  # punctuation to Unicode, and words to a listener
_LONGEST_USUAL = SAMPLE_RATE * 7 // 10
_SLACK = SAMPLE_RATE // 2  # by which a word may lie outside the timestamps that the model wrote
_GAP = 25  # frames of quiet, which no word holds
_SYLLABLE = 10  # frames of sound; less is the edge of the next word


@dataclass(frozen=True)
class Timed:
    start: int  # samples into the recording
    end: int
    text: str
    probability: float | None


@dataclass
class Spelling:
    text: str = ""  # with the space before it, and its punctuation
    spoken: list[int] = field(default_factory=list)  # places of the tokens that are not punctuation
    marks: list[int] = field(default_factory=list)


def split_words(vocabulary: Vocabulary, tokens: Sequence[int]) -> list[Spelling]:
    """Joined, their texts are the tokens' text. Without spaces, a word is the least that whole tokens can spell."""
    words: list[Spelling] = []
    for text, places in _characters(vocabulary, tokens):
        is_mark = all(map(_is_mark, text.strip()))
        if not words or (words[-1].spoken and _begins_a_word(words[-1].text, text, is_mark)):
            words.append(Spelling())
        words[-1].text += text
        (words[-1].marks if is_mark else words[-1].spoken).extend(places)
    if words[1:] and not words[-1].spoken:
        dangling = words.pop()
        words[-1].text += dangling.text
    return [word for word in words if word.text.strip()]


def _characters(vocabulary: Vocabulary, tokens: Sequence[int]) -> Iterator[tuple[str, list[int]]]:
    """(text, places), for the shortest runs of tokens that end on a whole character."""
    places: list[int] = []
    text = ""
    for place in (place for place, token in enumerate(tokens) if vocabulary.is_text(token)):
        places.append(place)
        if not (text := vocabulary.decode([tokens[at] for at in places])).endswith("\ufffd"):
            yield text, places
            places = []
    if places:
        yield text, places


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in _SPOKEN_MARKS


def _begins_a_word(before: str, text: str, is_mark: bool) -> bool:
    spaced, first = text[0].isspace() or before[-1].isspace(), text.lstrip()[:1]
    unspaced = bool(_UNSPACED.match(before[-1]) or _UNSPACED.match(text))
    if not first:
        return True
    if is_mark:
        opens = unicodedata.category(first) in ("Ps", "Pi")
        return (spaced and (opens or first in "¿¡\"'-")) or (unspaced and opens)
    return spaced or (unspaced and unicodedata.category(first)[0] != "M")


def time_words(
    vocabulary: Vocabulary,
    decoded: Decoded,
    own: slice,
    origin: int,
    active: NDArray[np.bool_],
    said: tuple[int, int],
    room: tuple[int, int],
) -> list[Timed]:
    """The words of one segment, which has the window's tokens `own`, in order and within `room`.

    The window and `active` begin at sample `origin`. The model's own timestamps put the segment at `said`.
    """
    times, logprobs, words = decoded.times[own], decoded.logprobs[own], []
    for spelling in split_words(vocabulary, decoded.tokens[own]):
        places = spelling.spoken or spelling.marks
        start, end = (origin + round(time * SAMPLE_RATE) for time in (times[places[0]][0], times[places[-1]][1]))
        probability = fmean(math.exp(logprobs[place]) for place in places) if logprobs else None
        words.append(Timed(start, end, spelling.text, probability))
    if not words:
        return []
    lengths = [word.end - word.start for word in words if word.end > word.start]
    longest = 2 * int(min(_LONGEST_USUAL, median(lengths or [0])))
    aligned, words = words, [_on_the_sound(word, origin, active) for word in words]
    for at, word in enumerate(words):
        if at == 0 or ends_a_sentence(words[at - 1].text):  # as in Whisper: it has taken up the pause before it
            words[at] = replace(word, start=max(word.start, word.end - longest))
    first = words[0]
    if words[1:] and first.text[-1].isalnum() and words[1].start - aligned[1].start > 2 * _SLACK:
        # The first word was put on a noise, and the second took up the quiet after that.
        words[0] = replace(first, start=words[1].start - longest // 2, end=words[1].start)
    if words[0].start + _SLACK < said[0] < words[0].end:
        words[0] = replace(words[0], start=said[0])
    if words[-1].start < said[1] < words[-1].end - _SLACK:
        words[-1] = replace(words[-1], end=said[1])
    return list(_in_order(words, *room))


def _on_the_sound(word: Timed, origin: int, active: NDArray[np.bool_]) -> Timed:
    """Without the quiet that it begins with, any long quiet, and what comes before that."""
    first, last = (word.start - origin) // FRAME, (word.end - origin) // FRAME
    if last - first <= _SYLLABLE or not len(sounding := np.flatnonzero(active[first:last]) + first):
        return word
    runs = np.split(sounding, np.flatnonzero(np.diff(sounding) > _GAP) + 1)
    run = next((run for run in reversed(runs) if len(run) >= _SYLLABLE), max(runs, key=len))
    start = origin + int(run[0]) * FRAME if run[0] - first > _SYLLABLE else word.start
    end = origin + int(run[-1] + 1) * FRAME if last - run[-1] > _GAP else word.end
    return replace(word, start=start, end=end)


def _in_order(words: list[Timed], earliest: int, latest: int) -> Iterator[Timed]:
    for word in words:
        start = min(max(word.start, earliest), latest)
        earliest = min(max(word.end, start), latest)
        yield replace(word, start=start, end=earliest)
