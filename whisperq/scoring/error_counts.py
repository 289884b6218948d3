"""Word and character errors, after normalizing both sides alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from whisperq.data.languages import UNSPACED
from whisperq.scoring.text.alignment import align
from whisperq.scoring.text.words import whisper_normalizer, words_of, written_out


@dataclass(frozen=True)
class Errors:
    errors: int  # substitutions, deletions and insertions
    words: int  # of the reference; characters, in a script without spaces


@lru_cache(maxsize=1 << 17)  # most rows write the same text, and a run may be scored at every look
def count_errors(reference: str, hypothesis: str, language: str | None) -> Errors:
    """An empty reference has no words, and each word written for it is an error."""
    expected = words_of(reference, language)
    steps = align(expected, words_of(hypothesis, language), language)
    return Errors(sum(step.wrong for step in steps), len(expected))


@lru_cache(maxsize=1 << 17)
def distance(first: str, second: str, language: str | None) -> int:
    """How far apart their errors can be, against any reference.

    It forgives no compound or number, since a reference may match one wording and not the other. The errors are
    further apart only where a changed word undoes a match of several words, or where a capital excuses a lost accent.
    """
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(units(first, language), units(second, language))


@lru_cache(maxsize=1 << 17)
def units(text: str, language: str | None) -> tuple[str, ...]:
    """The words that are scored or, in a script without spaces, the characters."""
    return tuple(word.text for word in words_of(text, language))


def normalize(text: str, language: str | None) -> str:
    return written_out(units(text, language))


def standard_error_rate(clips: Iterable[tuple[str, str, str | None]]) -> float | None:
    """In percent, of (reference, text, language). A clip whose reference has no words is left out, as they do."""
    counts = [_count(*clip) for clip in clips]
    words = sum(words for _, words in counts)
    return 100 * sum(errors for errors, _ in counts) / words if words else None


@lru_cache(maxsize=1 << 17)
def _count(reference: str, text: str, language: str | None) -> tuple[int, int]:
    import jiwer
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer

    normalize = whisper_normalizer() if language == "en" else BasicTextNormalizer(split_letters=language in UNSPACED)
    if not (expected := " ".join(normalize(reference).split())):
        return 0, 0
    found = jiwer.process_words(expected, " ".join(normalize(text).split()))
    return found.substitutions + found.deletions + found.insertions, len(expected.split())
