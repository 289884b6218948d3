"""How a number in digits may be written in words, by the rules of Unicode's CLDR and by text2num."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from itertools import product
from typing import Any

from whisperq.data.languages import UNSPACED
from whisperq.scoring.text.letters import CURRENCIES, UNIT, plain_characters
from whisperq.scoring.text.words import split_words

_NUMBER = re.compile(rf"(-?)([^0-9]*)([0-9]{{1,15}})(?:\.([0-9]{{1,9}}))?({UNIT}?)([^0-9]*)")
_CLDR_CODES = {"tl": "fil", "jw": "jv"}
_PARSED = frozenset("da de es fr it nl pt".split())
_LONGEST = 12  # words in a number that text2num reads
_ROUND = (100, 1000, 10**4, 10**6, 10**9)
_SCALES = (3, 4, 6, 8, 9)  # powers of ten that have a word of their own in some language
# Everyday forms that CLDR lacks: (its own, the other), as normalized and without spaces
_ALSO_SAID = {
    "ar": (("ون", "ين"), ("ان", "ين"), ("همائه", "مائه"), ("مائه", "مئه"), ("الفين", "الفان"), ("مائت", "مئت")),
    "vi": (("nghìn", "ngàn"), ("lẻ", "linh"), ("mươitư", "mươibốn")),
    "zh": (("二", "两"),),
    "yue": (("二", "两"),),
}
_ALSO_POINTS = {
    "ru": ("целых", "целая"),
    "uk": ("цілих", "ціла"),
    "cs": ("celá", "celé", "celých"),
    "sk": ("celá", "celé", "celých"),
}
# By the number of decimals: tenths and hundredths
_PARTS = {
    ("ru", 1): ("десятых", "десятая"),
    ("ru", 2): ("сотых", "сотая"),
    ("uk", 1): ("десятих", "десята"),
    ("uk", 2): ("сотих", "сота"),
}
# Units that CLDR names otherwise, or only by their sign: (what is said before the number, what is said after it)
_ALSO_NAMED = {
    ("ar", "%"): (("", "فيالمائه"), ("", "فيالمئه"), ("", "بالمئه")),
    ("ja", "$"): (("", "ドル"),),
    ("ko", "%"): (("", "퍼센트"), ("", "프로")),
    ("ro", "%"): (("", "lasută"),),
    ("tr", "$"): (("", "dolar"),),
    ("tr", "₺"): (("", "lira"),),
    ("vi", "%"): (("", "phầntrăm"),),
    ("yue", "%"): (("百分之", ""),),
    ("zh", "%"): (("百分之", ""),),
    ("zh", "¥"): (("", "元"),),
}


@lru_cache(maxsize=1 << 14)
def readings(word: str, language: str | None) -> frozenset[str]:
    """Normalized, and without spaces. Whisper's normalizer has already turned English numbers into digits."""
    if language is None or language == "en" or not (found := _NUMBER.fullmatch(word)):
        return frozenset()
    minus, before, whole, fraction, unit, after = found.groups()
    whole = str(int(whole)) if len(whole) == 2 else whole  # the 05 of a date or a time
    digits = f"{whole}.{fraction}" if fraction else whole
    said = {digits, *(_decimals(whole, fraction, language) if fraction else _wholes(whole, language))}
    ordinals = set() if fraction or unit or minus else _ordinals(int(whole), language)
    if minus:
        sign = {reading.removesuffix(one) for reading in _spelled(-2, language) for one in _spelled(2, language)}
        said = {name + reading for name in sign - _spelled(-2, language) for reading in said}
    if unit:
        said |= {f"{minus}{Decimal(digits).normalize():f}"}  # 3.50 is 3.5 in a price, and not in a version
        said = {
            first + reading + last for first, last in (*_unit_names(unit, language), ("", unit)) for reading in said
        }
    with_ending = {reading for reading in ordinals if reading.endswith(after)}  # 1er, 2de
    return frozenset(before + reading for reading in {*(each + after for each in said | ordinals), *with_ending})


def numbers_in(words: Sequence[str], language: str | None) -> Iterator[tuple[int, int, str]]:
    """(start, end, digits). CLDR has one wording for a number, and text2num also reads regional and older ones."""
    if language not in _PARSED:
        return
    for start in range(len(words)):
        misses = 0
        for end in range(start + 1, min(start + _LONGEST, len(words)) + 1):
            digits = _parsed(" ".join(words[start:end]), language)
            misses = 0 if digits else misses + 1
            if digits:
                yield start, end, digits
            elif misses > 1 or end == start + 1:  # one word may be the "et" of "vingt et un"
                break


@lru_cache(maxsize=1 << 16)
def _parsed(words: str, language: str) -> str | None:
    from text_to_num import text2num

    try:
        return str(text2num(words, language))
    except ValueError:
        return None


def _wholes(digits: str, language: str) -> set[str]:
    number = int(digits)
    one_by_one = zip(*(_by_rule(int(digit), language) for digit in digits), strict=True)
    said = {"".join(each) for each in one_by_one if all(each)}
    if digits != str(number):  # 007
        return said
    # Chinese and Japanese years are read digit by digit, and the library drops their zeros.
    year = 1000 < number < 2100 and language not in UNSPACED
    wordings = _spelled(number, language).union(_by_rule(number, language, "year") if year else ())
    said |= wordings
    if number >= 100 and digits[0] == "1":  # "hundert" for "einhundert"
        one = _spelled(1, language)
        hundreds = tuple(each.removeprefix(lead) for n in _ROUND for each in _spelled(n, language) for lead in one)
        said |= {short for each in wordings for lead in one if (short := each.removeprefix(lead)).startswith(hundreds)}
    for power in _SCALES:  # "2 Millionen", "3万"
        count, rest = divmod(number, 10**power)
        if count and not rest:
            leads = _spelled(count, language)
            scales = {each.removeprefix(lead) for each in _spelled(number, language) for lead in leads}
            said |= {f"{count}{scale}" for scale in scales - _spelled(number, language)}
    return said - {""}


def _decimals(whole: str, fraction: str, language: str) -> set[str]:
    points = {
        found[1]
        for sample, two, three in zip(*(_by_rule(n, language) for n in (Decimal("2.3"), 2, 3)), strict=True)
        if (found := re.fullmatch(f"{two}(.+){three}", sample))
    }
    firsts, lasts = _spelled(int(whole), language), _wholes(fraction, language)
    points |= {*_ALSO_POINTS.get(language, ()), *([""] if len(fraction) == 2 else [])}  # "drei fünfzig"
    parts = ("", *_PARTS.get((language, len(fraction)), ()))
    return set(map("".join, product(firsts, points, lasts, parts)))


def _ordinals(number: int, language: str) -> set[str]:
    """Digits do not always show an ordinal: "2 мая". One that only adds a prefix, as 第二 does, is written with it."""
    if number >= 10_000:  # these are rare, and the library gets some wrong
        return set()
    cardinals = tuple(_spelled(number, language))
    return {each for each in _by_rule(number, language, "ordinal") if each and not each.endswith(cardinals)}


@lru_cache(maxsize=1 << 14)
def _spelled(number: int, language: str) -> frozenset[str]:
    said = set(_by_rule(number, language))
    for own, other in _ALSO_SAID.get(language, ()):
        said |= {reading.replace(own, other) for reading in said}
    return frozenset(said - {""})


@lru_cache(maxsize=1 << 14)
def _by_rule(number: int | Decimal, language: str, kind: str = "cardinal") -> tuple[str, ...]:
    """One for each gender and case. It is empty where that has no rule for the number."""
    from unicode_rbnf.engine import RbnfError

    def spell(rule: str) -> str:
        try:
            return _compact(engine.format_number(number, ruleset_names=[rule]).text, language)
        except (RbnfError, RecursionError):
            return ""

    engine = _engine(language)
    public = (name for name, rules in (engine.rulesets if engine else {}).items() if not rules.is_private)
    rules = [name for name in public if name.startswith("spellout")]
    plain = "spellout-numbering" if kind == "cardinal" else None
    return tuple(spell(name) for name in rules if kind in name or name == plain)


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    code = _CLDR_CODES.get(language, language)
    return RbnfEngine.for_language(code) if code in RbnfEngine.get_supported_languages() else None


@cache
def _unit_names(unit: str, language: str) -> set[tuple[str, str]]:
    """(what is said before the number, what is said after it)"""
    from babel import UnknownLocaleError
    from babel.numbers import get_currency_name
    from babel.units import format_unit

    locale, names = _CLDR_CODES.get(language, language), set(_ALSO_NAMED.get((language, unit), ()))
    with suppress(UnknownLocaleError, ValueError):
        for count in (1, 2, 5, 11):  # one for each plural form
            if unit == "%":
                first, _, last = format_unit(count, "concentr-percent", "long", locale=locale).partition(str(count))
                names.add((_compact(first, language), _compact(last, language)))
            else:  # "dollars" is enough for "dollars des États-Unis"
                name = get_currency_name(CURRENCIES[unit], count, locale)
                names |= {("", _compact(part, language)) for part in (name, *re.split("[ -]", name))}
    return names - {("", "")}


def _compact(text: str, language: str) -> str:
    return "".join(word.text for word in split_words(plain_characters(text), language))
