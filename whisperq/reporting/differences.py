"""A transcript's errors, word by word, as they were counted."""

from dataclasses import dataclass
from itertools import groupby

from whisperq.scoring.text.alignment import align
from whisperq.scoring.text.words import words_of, written_out

_CONTEXT = 8  # words kept at each end of a long run
_MOST_PIECES = 80


@dataclass(frozen=True)
class Piece:
    same: str = ""
    missing: str = ""
    extra: str = ""


def differences(reference: str, text: str, language: str | None) -> list[Piece]:
    """On the normalized words, so that case and punctuation do not show as errors."""
    pieces = []
    steps = align(words_of(reference, language), words_of(text, language), language)
    for wrong, group in groupby(steps, lambda step: step.wrong):
        run = list(group)
        before = _shortened([word.text for step in run for word in step.expected])
        after = _shortened([word.text for step in run for word in step.heard])
        pieces.append(Piece(missing=before, extra=after) if wrong else Piece(same=before))
    return [*pieces[:_MOST_PIECES], Piece(same="…")] if pieces[_MOST_PIECES:] else pieces


def _shortened(words: list[str]) -> str:
    if len(words) > 3 * _CONTEXT:
        words = [*words[:_CONTEXT], f"… {len(words) - 2 * _CONTEXT} more …", *words[-_CONTEXT:]]
    return written_out(words)
