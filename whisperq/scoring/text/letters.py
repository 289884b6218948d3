"""One spelling for what a script's writers may spell in several ways."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

from whisperq.scoring.text.digits import before_nfkc

_OPTIONAL_MARKS = re.compile(
    "[\u0591-\u05c7]"  # Hebrew points and cantillation
    "|[\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed\u08d3-\u08ff]"  # Arabic vowel signs and tatweel
    "|(?<=[а-яёіїє])[\u0300\u0301]"  # Cyrillic stress
    "|(?<=i)\u0307"  # what İ leaves in lower case
)
_PERSIAN = {"أإٱ": "ا", "كڪ": "ک", "يى": "ی"}
# language -> {letters: what each becomes}
_LETTERS: dict[str | None, dict[str, str]] = {
    "ar": {"أإآٱ": "ا", "ک": "ك", "یى": "ي", "ةہھ": "ه"},
    "fa": {**_PERSIAN, "آ": "ا", "ئ": "ی", "ؤ": "و", "ةۀہەھ": "ه"},
    "ur": {**_PERSIAN, "هةۃۂۀ": "ہ"},
    "ru": {"ёѐ": "е", "ѝ": "и"},
    "uk": {"ѐ": "е", "ѝ": "и"},
    "sr": dict(
        zip(
            "абвгдђежзијклљмнњопрстћуфхцчџш",
            "a b v g d đ e ž z i j k l lj m n nj o p r s t ć u f h c č dž š".split(),
            strict=True,
        )
    ),
    "ro": {"ş": "ș", "ţ": "ț"},
    "tr": {"ș": "ş", "â": "a", "î": "i", "û": "u"},
    "fr": {"æ": "ae", "î": "i", "û": "u"},
    "hu": {"õ": "ő", "û": "ű"},
    "vi": {"ð": "đ"},
    **{code: {"\u093c": "", "\u0901": "\u0902"} for code in ("hi", "mr", "ne")},  # nukta, chandrabindu
}
# Without its mark, each of these is another word.
_MARK_MATTERS = frozenset("على kâr hâlâ âdet âlem âşık dû sûr mûr jeûne croît".split())
_TONE = "[\u0300\u0301\u0303\u0309\u0323]"
# language -> (pattern, replacement), on decomposed letters
_SEQUENCES: dict[str | None, tuple[tuple[str, str], ...]] = {
    "vi": ((f"([ou])({_TONE})([aey])$", r"\1\3\2"), (f"^([hklmst]|qu)y(?={_TONE}?$)", r"\1i")),  # hòa, kỹ
    "hi": (
        ("\u093c", ""),
        ("ङ्(?=[क-घ])|ञ्(?=[च-झ])|ण्(?=[ट-ढ])|न्(?=[त-ध])|म्(?=[प-भ])", "\u0902"),  # हिन्दी
        ("(?<=[^\u094d])ये$", "ए"),  # गये
        ("(?<=[^\u094d])यी(?=\u0902?$)", "ई"),
    ),
    "it": (("(?<=..e)\u0300$", "\u0301"),),  # perchè
}
_SIGNS = str.maketrans("’‘ʼ−‐‑٫٬٪،", "'''---.'%,")
# OpenCC converts the first three by their context, so one misheard neighbour would cost two errors.
_HAN = str.maketrans("著乾妳〇", "着干你零")


def plain_characters(text: str) -> str:
    """With ASCII digits, one width and nothing invisible. Case is kept."""
    if text.isascii():
        return text
    text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", "'", text)
    text = re.sub("(?<![０-９])，", ", ", text)  # between ASCII digits it is a list's comma
    return unicodedata.normalize("NFKC", "".join(map(_plain_character, text)))


def one_script(text: str, language: str | None) -> str:
    """The changes that reach across the units of a text."""
    if language in ("zh", "yue"):
        for name in ("t2s", "tw2s", "hk2s"):
            text = _converter(name)(text)
        return text.translate(_HAN)
    if language == "th":  # these look alike, and are typed either way
        return re.sub("\u0e4d([\u0e48-\u0e4b])", "\\1\u0e4d", text.replace("เเ", "แ"))
    if language in ("uk", "be"):
        return re.sub(r"(?<=\w)'(?=\w)", "", text)
    if language == "it":
        return re.sub(r"(?<![\w'])[Ee]'(?!\w)", "è", text)
    return text


@lru_cache(maxsize=1 << 17)
def fold(word: str, language: str | None) -> str:
    if language in ("tr", "az"):
        word = word.replace("I", "ı")
    word = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", word.casefold().replace("œ", "oe")))
    if word not in _MARK_MATTERS:
        word = word.translate(_table(language))
    for pattern, replacement in _SEQUENCES.get(language, ()):
        word = unicodedata.normalize("NFC", re.sub(pattern, replacement, unicodedata.normalize("NFD", word)))
    return word


def may_lack_accents(written: str, language: str | None) -> int:
    """How many of a word's first letters may have lost their accents to capitals."""
    if language not in ("el", "fr"):
        return 0
    bare = without_accents(written) == written
    # A Greek word of two syllables has an accent, unless it once was in capitals.
    if bare and (written.isupper() or len(re.findall("[αεηιουω]+", written.lower())) > 1):
        return len(written)
    return int(written.startswith((*"AEIOΑΕΗΙΟΥΩ", "Ca")))


@lru_cache(maxsize=1 << 17)
def without_accents(word: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))


def without_umlauts(word: str) -> str:
    return word.replace("ä", "ae").replace("ö", "oe").replace("ü", "ue")


@cache
def _plain_character(character: str) -> str:
    if not "₀" <= character <= "₉" and (plain := before_nfkc(character)) is not None:
        return plain
    return "" if "\ufe00" <= character <= "\ufe0f" else character.translate(_SIGNS)


@cache
def _table(language: str | None) -> dict[int, str]:
    return {ord(letter): new for letters, new in _LETTERS.get(language, {}).items() for letter in letters}


@cache
def _converter(name: str) -> Callable[[str], str]:
    from opencc import OpenCC

    return OpenCC(name).convert
