"""The fewest edits that turn one text into another, where saying the same in other words costs nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import NamedTuple

from whisperq.scoring.text.letters import without_accents, without_umlauts
from whisperq.scoring.text.readings import numbers_in, readings
from whisperq.scoring.text.words import Word

# The exact search takes quadratic time, so it runs only on stretches around the edits of a plain alignment.
_MARGIN = 6  # agreeing words on each side
_LONG, _LONGEST = 60, 240  # steps, after which a stretch ends between two agreeing words, or anywhere
Span = tuple[int, int]  # start, end
_MOST_PARTS = 10  # of a compound or a spelled-out name


class Step(NamedTuple):
    """An error has at most one word on each side."""

    expected: tuple[Word, ...]
    heard: tuple[Word, ...]
    wrong: bool


def align(expected: Sequence[Word], heard: Sequence[Word], language: str | None) -> list[Step]:
    plain, steps, done = list(_plain(expected, heard)), list[Step](), 0
    for start, end in _stretches(plain):
        steps += plain[done:start] + _improved(plain[start:end], language)
        done = end
    return steps + plain[done:]


def _plain(expected: Sequence[Word], heard: Sequence[Word]) -> Iterator[Step]:
    from rapidfuzz.distance import Levenshtein

    texts = ([word.text for word in side] for side in (expected, heard))
    for run in Levenshtein.opcodes(*texts):
        ours, theirs = tuple(expected[run.src_start : run.src_end]), tuple(heard[run.dest_start : run.dest_end])
        for at in range(max(len(ours), len(theirs))):
            yield Step(ours[at : at + 1], theirs[at : at + 1], run.tag != "equal")


def _stretches(steps: Sequence[Step]) -> Iterator[Span]:
    start, last, done = None, 0, 0
    for at, step in enumerate(steps):
        if start is not None:
            calm = not step.wrong and at - last > 2
            if at - last > 2 * _MARGIN or at - start >= (_LONG if calm else _LONGEST):
                done = min(at, last + 1 + _MARGIN)
                yield start, done
                start = None
        if step.wrong:
            start, last = max(done, at - _MARGIN) if start is None else start, at
    if start is not None:
        yield start, min(len(steps), last + 1 + _MARGIN)


def _improved(plain: list[Step], language: str | None) -> list[Step]:
    expected = tuple(word for step in plain for word in step.expected)
    heard = tuple(word for step in plain for word in step.heard)
    free: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)  # where two runs end -> where they start
    for (start, end), (other_start, other_end) in sorted(matches(expected, heard, language)):
        free[end, other_end].append((start, other_start))
    if not free:
        return plain
    costs = [list(range(len(heard) + 1))]
    for i, word in enumerate(expected, 1):
        above, row = costs[-1], [i]
        for j, other in enumerate(heard, 1):
            cost = min(above[j - 1] + (word.text != other.text), above[j] + 1, row[-1] + 1)
            row.append(min(cost, *(costs[a][b] for a, b in free[i, j])) if (i, j) in free else cost)
        costs.append(row)
    steps, i, j = [], len(expected), len(heard)
    while i or j:
        differ = bool(i and j) and expected[i - 1].text != heard[j - 1].text
        moves = [*((a, b, False) for a, b in free[i, j]), (i - 1, j - 1, differ), (i - 1, j, True), (i, j - 1, True)]
        a, b, wrong = next(
            (a, b, wrong) for a, b, wrong in moves if min(a, b) >= 0 and costs[a][b] + wrong == costs[i][j]
        )
        steps.append(Step(expected[a:i], heard[b:j], wrong))
        i, j = a, b
    return steps[::-1]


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
