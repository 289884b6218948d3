"""The normalizer: from a text to the words that are scored."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from importlib.resources import files
from itertools import pairwise
from typing import Any, NamedTuple

from whisperq.scoring.text.letters import (
    UNIT,
    as_one_word,
    fold,
    may_lack_accents,
    one_script,
    plain_characters,
    plain_digits,
)

_VERSION = 3  # raise it with any change in this folder that can move a score
_LIBRARIES = ("transformers", "whisper-normalizer", "opencc", "unicode-rbnf", "text2num", "babel")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー〆\p{Bopomofo}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTER = r"[\p{L}\p{M}\p{N}]"
# These hold a word that was said.
_AROUND_SPEECH = re.compile(
    r"""\(\(([^()]*)\)\)  # ((a guess))
    | \[laughter-([^\[\]\s]+)\]  # said while laughing
    | \{[ACDEF][ ]([^{}]*)\}  # {D well}, a filler and its kind
    | \b([a-z]{2,})_1\b  # them_1, a reduced pronunciation
    """,
    re.VERBOSE,
)
_EVENT = re.compile(
    r"""\[[^\[\]]*\] | <[^<>]*> | \([^()]*\) | \{[^{}]*\} | 【[^【】]*】
    | (?<![\w+])\+\+[\w-]+\+\+  # ++BREATH++
    | (?<!\S)(?:%[A-Z]{2,} | (?<!\d[ ])%[A-Za-z]{2,} | &=[\w:]+ | !SIL\b)  # %HESITATION, %um, &=laughs
    """,
    re.VERBOSE,
)
_PARTLY_SAID = re.compile(r"(?<=\w)\[[a-z']+\](?=-)|(?<=-)\[[a-z']+\](?=\w)")  # th[e]-
_SPELLED_OUT = re.compile(r"(?<![^\W_])(?<!')[a-z](?:[ ._-]{1,3}[a-z](?![^\W_]))+")
_FULL_HOUR = re.compile(r"(?<=\d)(?<!\d\d\d)(?<!:\d\d)(?::00(?!:?\d)|\.00(?= ?[ap]\.? ?m\b))")
_INNER_ZEROS = re.compile(r"(?<=\d[: -])0+(?=\d)")  # of 9:05 and 555-0199, which the normalizer would drop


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


def spoken_part(text: str) -> str:
    text = _AROUND_SPEECH.sub(lambda found: f" {found[found.lastindex or 0]} ", text)
    # Whisper's English normalizer would drop all that lies between two brackets of different kinds.
    return re.sub(r"[\[<(]", " ", _EVENT.sub(" ", _PARTLY_SAID.sub("", text)))


def normalize_english(text: str) -> str:
    text = _INNER_ZEROS.sub(lambda zeros: " oh " * len(zeros[0]), _FULL_HOUR.sub("", text.lower()))
    return whisper_normalizer()(_SPELLED_OUT.sub(_keeping_o, text))


def _keeping_o(spelled: re.Match[str]) -> str:
    """The normalizer would read the end of "c e o" as a zero."""
    letters = re.sub("[^a-z]", "", spelled[0])
    return letters if "o" in letters and set(letters) - set("aio") else spelled[0]


@cache
def whisper_normalizer() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    # One spelling table for all: fine-tuned checkpoints often lack theirs, and a score must not depend on that.
    spellings = files("whisper_normalizer").joinpath("normalizers/english.json").read_text(encoding="utf-8")
    return EnglishTextNormalizer(json.loads(spellings))
