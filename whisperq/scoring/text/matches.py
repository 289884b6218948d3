"""Runs of words that differ between two texts, and say the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, takewhile

from whisperq.scoring.text.letters import without_accents, without_umlauts
from whisperq.scoring.text.readings import numbers_in, readings
from whisperq.scoring.text.words import Word

Span = tuple[int, int]  # start, end
_MOST_PARTS = 10  # of a compound or a spelled-out name


def matches(expected: Sequence[Word], heard: Sequence[Word], language: str | None) -> set[tuple[Span, Span]]:
    backward = ((ours, theirs) for theirs, ours in _rewritten(heard, expected, language))
    regrouped = _regrouped(expected, heard) if language == "en" else ()
    return {*_rewritten(expected, heard, language), *backward, *regrouped}


def _regrouped(expected: Sequence[Word], heard: Sequence[Word]) -> Iterator[tuple[Span, Span]]:
    """Whisper's normalizer makes one number of "ten thirty", and two of "10:30"."""
    spans = defaultdict(list)
    for digits, span in _digit_runs(heard):
        spans[digits].append(span)
    return ((span, other) for digits, span in _digit_runs(expected) for other in spans[digits])


def _digit_runs(words: Sequence[Word]) -> Iterator[tuple[str, Span]]:
    for start in range(len(words)):
        texts = (word.text for word in words[start : start + _MOST_PARTS])
        for end, digits in enumerate(accumulate(takewhile(str.isdecimal, texts)), start + 1):
            if len(digits) > 2:  # "1 5" is not "15"
                yield digits, (start, end)


def _rewritten(ours: Sequence[Word], theirs: Sequence[Word], language: str | None) -> Iterator[tuple[Span, Span]]:
    """Only `ours` is read in other ways. If both were, "20 1" and "21" would meet as "twenty one"."""
    own, other = ([word.text for word in side] for side in (ours, theirs))
    places, initials = defaultdict(list), defaultdict(list)
    for place, text in enumerate(other):
        initials[text[0]].append(place)
    for start, text in enumerate(own):
        places[text].append(start)
        for initial in {form[0] for form in _forms(text, language)}:
            for place in initials[initial]:
                for end, other_end in _ends(own, other, start, place, language):
                    yield (start, end), (place, other_end)
    for start, end, digits in numbers_in(other, language):
        yield from (((place, place + 1), (start, end)) for place in places[digits])
    for place, (text, bare) in enumerate(theirs):
        for start, mine in enumerate(own if bare else ()):
            if mine != text and len(mine) == len(text) and without_accents(mine[:bare]) + mine[bare:] == text:
                yield (start, start + 1), (place, place + 1)


def _ends(own: list[str], other: list[str], start: int, place: int, language: str | None) -> Iterator[tuple[int, int]]:
    """Where the two first spell the same letters, from these places on."""
    if own[start] == other[place]:
        return
    # Each is (our next word, their next word, their letters that ours have not yet spelled, whether we read a number).
    pending = [(start, place + 1, other[place], False)]
    while pending:
        at, reached, letters, read = pending.pop()
        if at == min(len(own), start + _MOST_PARTS):
            continue
        for form in _forms(own[at], language):
            if at > start and form[0].isdigit() and own[at - 1][-1].isdigit():
                continue
            end, rest = reached, letters
            while len(rest) < len(form) and form.startswith(rest) and _joins(other, end):
                end, rest = end + 1, rest + other[end]
            if not rest.startswith(form):
                continue
            number = read or form in readings(own[at], language)
            if rest != form:
                pending.append((at + 1, end, rest[len(form) :], number))
            elif number or at == start or end == place + 1:  # "a nice" is not "an ice"
                yield at + 1, end


def _joins(words: list[str], place: int) -> bool:
    """To the word before it. "1 5" is not "15"."""
    return place < len(words) and not (words[place - 1][-1].isdigit() and words[place][0].isdigit())


@lru_cache(maxsize=1 << 16)
def _forms(word: str, language: str | None) -> set[str]:
    forms = {word, *readings(word, language)}
    return forms | set(map(without_umlauts, forms)) if language == "de" else forms
