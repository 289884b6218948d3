"""A transcript's errors, word by word, as they were counted."""

from dataclasses import dataclass

import jiwer

from whisperq.data.languages import UNSPACED
from whisperq.scoring.error_counts import units

_CONTEXT = 8  # words kept at each end of a long run
_MOST_PIECES = 80


@dataclass(frozen=True)
class Piece:
    same: str = ""
    missing: str = ""
    extra: str = ""


def differences(reference: str, text: str, language: str | None) -> list[Piece]:
    """On the normalized words, so that case and punctuation do not show as errors."""
    expected, heard = units(reference, language), units(text, language)

    def joined(words: tuple[str, ...]) -> str:
        if len(words) > 3 * _CONTEXT:
            words = (*words[:_CONTEXT], f"… {len(words) - 2 * _CONTEXT} more …", *words[-_CONTEXT:])
        return ("" if language in UNSPACED else " ").join(words)

    if not expected or not heard:
        return [Piece(missing=joined(expected), extra=joined(heard))]
    pieces = []
    for chunk in jiwer.process_words(" ".join(expected), " ".join(heard)).alignments[0]:
        before = joined(expected[chunk.ref_start_idx : chunk.ref_end_idx])
        after = joined(heard[chunk.hyp_start_idx : chunk.hyp_end_idx])
        pieces.append(Piece(same=before) if chunk.type == "equal" else Piece(missing=before, extra=after))
    return [*pieces[:_MOST_PIECES], Piece(same="…")] if pieces[_MOST_PIECES:] else pieces
