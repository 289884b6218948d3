"""Evidence is counted in audio, and not in files: a long clip's errors are divided among stretches of it."""

from functools import lru_cache

from whisperq.scoring.text.alignment import align
from whisperq.scoring.text.words import words_of

STRETCH_SECONDS = 8  # about a sentence


def stretches_in(seconds: float) -> int:
    return max(1, round(seconds / STRETCH_SECONDS))


def evenly(total: int, parts: int) -> list[int]:
    return [(part + 1) * total // parts - part * total // parts for part in range(parts)]


@lru_cache(maxsize=1 << 15)
def errors_along(reference: str, hypothesis: str, language: str | None, parts: int) -> tuple[int, ...]:
    """In each of so many equal parts of the reference."""
    expected, errors, place = words_of(reference, language), [0] * parts, 0
    for step in align(expected, words_of(hypothesis, language), language):
        errors[min(parts - 1, place * parts // max(1, len(expected)))] += step.wrong
        place += len(step.expected)
    return tuple(errors)
