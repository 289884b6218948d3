"""The numbers in a text, in a form that keeps their sign, unit and leading zeros, and forgets how they were written."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from whisperq.scoring.text.letters import DECIMAL_COMMA, before_nfkc

_UNITS = {
    "%": "percent|per cento?|prozent|procent|pour cent|por ciento|por cento|процент(?:а|ов)?",
    "€": "euros?|eur|евро",
    "$": "(?:us[ -])?dollar[si]?|d[oó]lar(?:es)?|usd|доллар(?:а|ов)?",
    "£": "pounds?|gbp",
    "¥": "yen|jpy|円",
    "₹": "rupees?|inr",
    "¢": "cents?",
}
_SYMBOL = "[%$¢-¥฿₠-\u20c0]"
_UNIT = rf"(?:{_SYMBOL}(?!\d)|円|(?:{'|'.join(_UNITS.values())})\b)".replace(" ", r"\s")  # for verbose patterns
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}  # powers of ten
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_LETTER = r"[^\W\u0e00-\u109f\u3000-\u9fff]"  # or digit, of a script with spaces

_DIGIT = r"(?:zero|one|two|three|four|five|six|seven|eight|nine)\b"
_TEEN = "(?:ten|eleven|(?:thir|four|fif|six|seven|eigh|nine)teen)"
_TENS = "(?:twen|thir|for|fif|six|seven|eigh|nine)t"
_SMALL = rf"(?:{_DIGIT}|(?:twelve|{_TEEN}|{_TENS}y)\b)"
_OH = r"oh?\b(?!'|[ ]clock)"
_ORDINAL = rf"(?:first|second|third|(?:four|fif|six|seven|eigh|nin|twelf|{_TEEN})th|{_TENS}ieth)\b"
_WORD = rf"(?:{_SMALL}|{_SCALE}|{_TENS}ies\b|(?:double|triple)[ -](?:{_DIGIT}|{_OH}))"
# The normalizer joins whatever it is given ("one second" is its 12nd), so it gets one number's words at a time.
_SPELLED = re.compile(
    rf"""\b(?!(?<=\d[ -]){_SCALE})(?:
        (?:{_OH}[ -](?=(?:{_OH}[ -]){{1,9}}{_DIGIT}|{_DIGIT}[ -](?:{_DIGIT}|{_OH}))){{0,9}}
        {_WORD} (?:[ -](?:point[ ](?={_SMALL}|{_OH}))?(?:{_WORD}|{_OH})){{0,40}}
        (?:(?:(?<=ty)|(?<=dred)|(?<=sand))[ -]{_ORDINAL})?
        | {_ORDINAL} | {_OH} | (?:{"|".join(_SCALES)})th\b
    )""",
    re.VERBOSE,
)
# "two hundred and five" is one number, and "between two hundred and three hundred" has two.
_AND = re.compile(rf"\b({_SCALE}) and (?={_SMALL}|{_ORDINAL})(?!(?:{_SMALL}[ -]){{1,2}}\1)")
_HALF = re.compile(rf"(\b{_SMALL}|\d) and a half\b")
_DOUBTFUL = frozenset({"one", "second", "oh", "o"})


def count_numbers(text: str, language: str | None) -> Counter[str]:
    """Keyed as "-1250.5€": sign, digits, unit."""
    return _count(text, language, doubtful=False)


@lru_cache(maxsize=1 << 17)  # most rows write the same text
def recalled(reference: str, heard: str, language: str | None) -> tuple[int, int]:
    """(found, count) of the numbers in the reference. A lone "one" is not counted, but it does for a "1"."""
    expected = count_numbers(reference, language)
    if not expected:
        return 0, 0
    found = count_numbers(heard, language)
    if expected - found:
        pronouns = _count(reference, language, doubtful=True) - expected
        found |= _count(heard, language, doubtful=True) - pronouns
    return (expected & found).total(), expected.total()


def _count(text: str, language: str | None, doubtful: bool) -> Counter[str]:
    text = _plain(text)
    if language == "en":
        text = _HALF.sub(lambda half: half[1] + (".5" if half[1].isdigit() else " point five"), _AND.sub(r"\1 ", text))
        text = _SPELLED.sub(lambda spelled: _in_digits(spelled, doubtful), text)
    comma = language in DECIMAL_COMMA
    return Counter(_canonical(number, language) for number in _number(comma).finditer(text))


def _plain(text: str) -> str:
    """Lower case, with ASCII digits and signs, and single spaces."""
    if not text.isascii():
        text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", "'", text)
        text = re.sub("(?<![０-９])，", ", ", text)  # between ASCII digits it is a list's comma
        text = unicodedata.normalize("NFKC", "".join(map(_plain_character, text)))
    return " ".join(text.lower().split())


@cache
def _plain_character(character: str) -> str:
    if (plain := before_nfkc(character)) is not None:
        return plain
    return character.translate(str.maketrans("−–‐‑‒’٫٬٪", "-----'.'%"))


def _in_digits(spelled: re.Match[str], doubtful: bool) -> str:
    words, (start, end) = spelled[0].replace("-", " "), spelled.span()
    before, after = spelled.string[max(start - 20, 0) : start], spelled.string[end : end + 20]
    if words in _DOUBTFUL or (words == "first" and re.search(r"\bat $", before)):
        amount = words == "one" and (before.endswith(("minus ", "negative ")) or re.match(f"[ -]?{_UNIT}", after))
        if not (doubtful or amount):
            return words
    if words.endswith("ty second") and re.search(r"\ba $", before):  # a thirty second delay
        words = words.removesuffix(" second")
    return " ".join(_english().process_words(words.replace("ninth", "nineth").split()))  # as its table spells it


@cache
def _english() -> Any:
    from transformers.models.whisper.english_normalizer import EnglishNumberNormalizer

    return EnglishNumberNormalizer()


@cache
def _number(comma: bool) -> re.Pattern[str]:
    # ",\d\d" is for India's 1,25,000.
    group, point = (r"[.'\s]", ",") if comma else (r"(?:(?:,\d\d){0,3},|')", r"\.")
    # A hyphen after a word, a number or a number's unit joins: COVID-19, 10-20, 10%-20%.
    minus = rf"(?<!{_LETTER})(?<!-)(?<!\d[^\s,;])-|\b(?:minus|negative)[ -]"
    return re.compile(
        rf"""(?P<minus>{minus})?
        (?:(?P<before>{_SYMBOL}|\b(?:eur|usd|gbp|jpy|inr))\s?(?P<inner_minus>-)?)?
        (?:
            (?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?!:?\d)
            | (?P<grouped>[1-9]\d{{0,2}}(?:{group}\d{{3}}){{1,9}}(?:{point}\d+)?)(?!\.?\d)
            | (?P<digits>\d+(?:\.\d+)+ | (?<!\d,)\d+{point}\d+(?!,?\d) | \d+ | (?<![^\s$€£(-])\.\d+)
        )
        (?P<scale>(?:[ -]{_SCALE}){{1,3}})?
        (?:[ -]?(?P<after>{_UNIT})(?:(?<![%¢])(?<!cent)(?<!cents)\s(?:[au]nd\s)?(?P<cents>\d\d?)\s(?:cents?|pence)\b)?)?
        """,
        re.VERBOSE,
    )


def _canonical(number: re.Match[str], language: str | None) -> str:
    written = number["before"] or number["after"] or ""
    unit = next((symbol for symbol, names in _UNITS.items() if re.fullmatch(names, written)), written)
    if number["hour"]:  # as it is said: "ten thirty", "ten"
        digits = f"{int(number['hour'])}{number['minute']}".removesuffix("00")
    elif number["grouped"]:
        digits = re.sub("[.' ]" if language in DECIMAL_COMMA else "[,']", "", number["grouped"])
    else:
        digits = number["digits"]
    digits = re.sub(r"^\.", "0.", digits.replace(",", "."))
    if digits.count(".") < 2:  # not a version, a date or an address
        power = sum(_SCALES[word] for word in re.findall(_SCALE, number["scale"] or ""))
        if unit == "¢" and language == "en":
            unit, power = "$", power - 2
        if power:
            digits = f"{Decimal(f'{digits}e{power}'):f}"
        if number["cents"] and "." not in digits:
            digits += f".{number['cents']:0>2}"
        if (unit or power) and "." in digits:  # $3.50 is $3.5, but version 3.10 is not 3.1
            digits = digits.rstrip("0").rstrip(".")
    return ("-" if number["minus"] or number["inner_minus"] else "") + digits + unit
