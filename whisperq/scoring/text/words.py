"""The normalizer: from a text to the words that are scored."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import pairwise
from typing import Any, NamedTuple

from whisperq.scoring.text.conventions import spoken_part
from whisperq.scoring.text.digits import UNIT, as_one_word, plain_digits
from whisperq.scoring.text.english import normalize_english
from whisperq.scoring.text.letters import fold, may_lack_accents, one_script, plain_characters

_VERSION = 3  # raise it with any change in this folder that can move a score
_LIBRARIES = ("transformers", "whisper-normalizer", "opencc", "unicode-rbnf", "text2num", "babel")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー〆\p{Bopomofo}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTER = r"[\p{L}\p{M}\p{N}]"


class Word(NamedTuple):
    """In a script without spaces, one character."""

    text: str
    bare: int = 0  # how many of its first letters may have lost their accents to capitals


@cache
def normalizer_name() -> str:
    return f"whisperq normalizer {_VERSION} ({', '.join(f'{name} {version(name)}' for name in _LIBRARIES)})"


@lru_cache(maxsize=1 << 15)
def words_of(text: str, language: str | None) -> tuple[Word, ...]:
    text = plain_digits(spoken_part(plain_characters(text)), language)
    if language == "en":
        return tuple(map(Word, _compiled(rf"{_UNSPACED}|[\S--{_UNSPACED}]+").findall(normalize_english(text))))
    return split_words(as_one_word(text), language)


def split_words(text: str, language: str | None) -> tuple[Word, ...]:
    # Whisper's normalizer for other languages turns every mark into a space, which takes Hindi and Thai words apart.
    spaced = rf"(?:(?<!\S)-(?=\d))?(?:[{_LETTER}--{_UNSPACED}]|(?<=\d)\.(?=\d))+(?:(?<=\d){UNIT})?"
    written = _compiled(rf"[{_LETTER}&&{_UNSPACED}]|{spaced}").findall(one_script(text, language))
    found = (Word(fold(word, language), may_lack_accents(word, language)) for word in written)
    return tuple(word for word in found if word.text)


def written_out(words: Sequence[str]) -> str:
    """With a space between two words, unless both are of a script that has none."""
    unspaced = _compiled(_UNSPACED).fullmatch
    rest = (word if unspaced(last) and unspaced(word) else f" {word}" for last, word in pairwise(words))
    return "".join((*words[:1], *rest))


@cache
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern, regex.VERSION1)
