"""One spelling for letters and digits that a script's writers may spell in several ways."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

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
DECIMAL_COMMA = frozenset(
    "af az ba be bg br bs ca cs da de el es et eu fi fo fr gl hr ht hu hy id is it jw ka kk lb ln lt lv mg mk nl nn no "
    "oc pl pt ro ru sk sl sq sr su sv tg tk tr tt uk uz vi".split()
)
CURRENCIES = {"€": "EUR", "$": "USD", "£": "GBP", "¥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW", "₺": "TRY"}
UNIT = f"[%{''.join(CURRENCIES)}]"

_SPACED = r"(?<!\d)(?<!\d[.,:])[1-9]\d{0,2}(?:%s\d{3})+(?!\d)"
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(,\d+)?")
_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(\.\d+)?")  # also India's 1,25,000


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


def before_nfkc(character: str) -> str | None:
    """What a digit, a fraction or an invisible character becomes. None for any other."""
    match unicodedata.category(character):
        case "Nd":
            return str(int(character))
        case "Cf":
            return ""
        case "No":  # NFKC would make 10² into 102, and 1½ into 11/2
            return f" {character} "
    return None


def plain_digits(text: str, language: str | None) -> str:
    """Without digit groups, and with a point as the decimal sign."""
    comma = language in DECIMAL_COMMA
    # Where a space does not group digits, it still does in 10 000.
    text = re.sub(_SPACED % ("[' ]" if comma else "(?:'| (?=0))"), lambda found: re.sub("[' ]", "", found[0]), text)
    return re.sub(r"(?<!\d)\d+(?:[.,]\d+)+", lambda found: _without_groups(found[0], comma), text)


def as_one_word(text: str) -> str:
    """Joins a time's two parts, a number and its unit, and a Cyrillic ordinal and its ending."""
    text = re.sub(r"(?<![\d:])([012]?\d):([0-5]\d)(?!:?\d)", r"\1.\2", text)
    text = re.sub(rf"(?<!\d)(\d+(?:\.\d+)?) ?({UNIT})(?!\d)|({UNIT}) ?(\d+(?:\.\d+)?)", r"\1\2\4\3", text)
    return re.sub(r"(?<=\d)-(?=[а-я]{1,3}\b)", "", text)


def _without_groups(number: str, comma: bool) -> str:
    parts = re.split("[.,]", number)
    own, foreign = (_POINT_GROUPS, _COMMA_GROUPS) if comma else (_COMMA_GROUPS, _POINT_GROUPS)
    if grouped := own.fullmatch(number) or (parts[2:] and foreign.fullmatch(number)):
        return f"{''.join(parts[:-1])}.{parts[-1]}" if grouped[1] else "".join(parts)
    return (" " if parts[2:] else ".").join(parts)  # a list or a date has more than two parts
