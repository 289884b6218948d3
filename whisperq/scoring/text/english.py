"""Whisper's English normalizer, which published figures use."""

import json
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

_SPELLED_OUT = re.compile(r"(?<![^\W_])(?<!')[a-z](?:[ ._-]{1,3}[a-z](?![^\W_]))+")
_FULL_HOUR = re.compile(r"(?<=\d)(?<!\d\d\d)(?<!:\d\d)(?::00(?!:?\d)|\.00(?= ?[ap]\.? ?m\b))")
_INNER_ZEROS = re.compile(r"(?<=\d[: -])0+(?=\d)")  # of 9:05 and 555-0199, which the normalizer would drop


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
