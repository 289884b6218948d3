"""Language names as people write them, turned into Whisper's codes."""

import re
from functools import lru_cache

from whisperq.errors import InputError

# ISO 639-1 codes that Whisper spells in its own way
_ALIASES = {"jv": "jw", "nb": "no", "iw": "he", "fil": "tl", "cmn": "zh"}

# Written without spaces between words: scored by character, and joined without a space.
UNSPACED = frozenset({"zh", "yue", "ja", "th", "lo", "km", "my", "bo"})


@lru_cache(maxsize=1024)
def language_code(name: str) -> str:
    """`EN`, `English`, `en-US` and `<|en|>` all give `en`. Whether a model knows the code is checked later."""
    word = name.strip().strip("<|>").lower()
    if match := re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9]+)*", word):
        return _ALIASES.get(match[1], match[1]) if word != "lao" else "lo"

    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    if word not in TO_LANGUAGE_CODE:
        raise _unknown(name)
    return str(TO_LANGUAGE_CODE[word])


def known_language_code(name: str) -> str:
    """For a job that has no model to ask."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    if (code := language_code(name)) not in LANGUAGES:
        raise _unknown(name)
    return code


def _unknown(name: str) -> InputError:
    return InputError(f"'{name[:40]}' is not a language that Whisper knows. Use a code such as en, de or zh.")
