"""The fewest edits that turn one text into another, where saying the same in other words costs nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from whisperq.scoring.text.matches import Span, matches
from whisperq.scoring.text.words import Word

# The exact search takes quadratic time, so it runs only on stretches around the edits of a plain alignment.
_MARGIN = 6  # agreeing words on each side
_LONG, _LONGEST = 60, 240  # steps, after which a stretch ends between two agreeing words, or anywhere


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
