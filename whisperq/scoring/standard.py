"""The error rate as papers and leaderboards compute it: Whisper's normalizers, and then jiwer."""

from collections.abc import Iterable
from functools import lru_cache

from whisperq.data.languages import UNSPACED
from whisperq.scoring.text.english import whisper_normalizer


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
