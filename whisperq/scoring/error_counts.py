"""Word and character errors, after normalizing both sides alike."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

import jiwer

from whisperq.data.languages import UNSPACED


@dataclass(frozen=True)
class Errors:
    errors: int  # substitutions, deletions and insertions
    words: int  # of the reference; characters, in a script without spaces


@lru_cache(maxsize=1 << 17)  # most rows write the same text, and a run may be scored at every look
def count_errors(reference: str, hypothesis: str, language: str | None) -> Errors:
    """An empty reference has no words, and each word written for it is an error."""
    expected, heard = units(reference, language), units(hypothesis, language)
    if not expected or not heard:
        return Errors(max(len(expected), len(heard)), len(expected))
    result = jiwer.process_words(" ".join(expected), " ".join(heard))
    return Errors(result.substitutions + result.deletions + result.insertions, len(expected))


@lru_cache(maxsize=1 << 17)
def units(text: str, language: str | None) -> tuple[str, ...]:
    """The words that are scored or, in a script without spaces, the characters."""
    words = normalize(text, language).split()
    return tuple("".join(words) if language in UNSPACED else words)


def normalize(text: str, language: str | None) -> str:
    if language == "en":
        return _english()(text.replace("’", "'"))
    # Whisper's normalizer for other languages turns every mark into a space, which takes Hindi and Thai words apart.
    text = unicodedata.normalize("NFKC", text)
    if language in ("tr", "az"):
        text = text.replace("İ", "i").replace("I", "ı")
    text = re.sub(r"\[[^\]]*\]|<[^>]*>|\([^)]*\)", " ", text.lower())  # [music], <unk>, (laughs)
    visible = (character for character in text if unicodedata.category(character) != "Cf")
    return "".join(" " if unicodedata.category(character)[0] in "PS" else character for character in visible)


@cache
def _english() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    # One spelling table for all: fine-tuned checkpoints often lack theirs, and a score must not depend on that.
    spellings = files("whisper_normalizer").joinpath("normalizers/english.json").read_text(encoding="utf-8")
    return EnglishTextNormalizer(json.loads(spellings))
