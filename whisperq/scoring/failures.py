"""The failures that an average hides."""

import unicodedata
from collections import Counter
from functools import lru_cache

from whisperq.decoding import RUNAWAYS
from whisperq.decoding.rules import loops
from whisperq.scoring.error_counts import units
from whisperq.scoring.rows import Line

# Common in English, and not words in the other languages that use the Latin script
_ENGLISH = frozenset("the and that with this you they have were which from there what would it his she".split())
_ONE_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK"}


def failures_of(line: Line, baseline: Line, language: str | None) -> tuple[str, ...]:
    """Names of fields of `Failures`. With no transcript, the baseline's text says what to expect."""
    expected = baseline.text if line.reference is None else line.reference
    wrote = bool(units(line.text, language))
    nothing_said = line.silent or (line.reference is not None and not units(line.reference, language))
    found = {
        "empty": not wrote and not nothing_said and (line is baseline or bool(units(expected, language))),
        # A server does not say why it stopped, and may cut a loop in the middle of a word.
        "runaway": line.stop_reason in RUNAWAYS if line.stop_reason else loops(units(line.text, language)[:-1]),
        "changed_language": wrote
        and not nothing_said
        and (len({line.language, baseline.language} - {None}) > 1 or _other_language(line.text, expected, language)),
        "invented_on_silence": wrote and nothing_said,
        "retried": line.retried_windows > 0,
    }
    return tuple(name for name, happened in found.items() if happened)


def _other_language(text: str, expected: str, language: str | None) -> bool:
    """With the language token forced, a change shows only in the text: as another script, or as English."""
    scripts = {_script(text), _script(expected)} - {None}
    return len(scripts) > 1 or (language != "en" and _looks_english(text) and not _looks_english(expected))


@lru_cache(1 << 17)  # each row is compared with the same reference
def _script(text: str) -> str | None:
    names = (unicodedata.name(character, "?").split()[0] for character in text if character.isalpha())
    counts = Counter(_ONE_SCRIPT.get(name, name) for name in names)
    # One Chinese character is about a word, so a Latin name inside a Chinese sentence must not outvote it.
    return max(counts, key=lambda script: counts[script] * (1 if script == "LATIN" else 3), default=None)


def _looks_english(text: str) -> bool:
    words = units(text, None)
    return sum(word in _ENGLISH for word in words) >= max(2, len(words) / 6)
