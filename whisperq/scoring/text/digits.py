"""One way to write a number in digits: -1250.5€."""

import re
import unicodedata

DECIMAL_COMMA = frozenset(
    "af az ba be bg br bs ca cs da de el es et eu fi fo fr gl hr ht hu hy id is it jw ka kk lb ln lt lv mg mk nl nn no "
    "oc pl pt ro ru sk sl sq sr su sv tg tk tr tt uk uz vi".split()
)
CURRENCIES = {"€": "EUR", "$": "USD", "£": "GBP", "¥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW", "₺": "TRY"}
UNIT = f"[%{''.join(CURRENCIES)}]"

_SPACED = r"(?<!\d)(?<!\d[.,:])[1-9]\d{0,2}(?:%s\d{3})+(?!\d)"
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(,\d+)?")
_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(\.\d+)?")  # also India's 1,25,000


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
