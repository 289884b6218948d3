"""Language names as people write them, turned into Whisper's codes."""

import re
from functools import lru_cache

from whisperq.errors import InputError

_NAMED = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian, bn bengali,
bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek, en english,
es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician, gu gujarati, ha hausa,
haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian, hy armenian, id indonesian,
is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh, km khmer, kn kannada, ko korean, la latin,
lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori, mk macedonian, ml malayalam,
mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, ne nepali, nl dutch, nn nynorsk, no norwegian, oc occitan,
pa punjabi, pl polish, ps pashto, pt portuguese, ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala,
sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil,
te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek,
vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese
"""
_ALSO_NAMED = """
ca valencian, es castilian, ht haitian, lb letzeburgesch, my burmese, nl flemish, pa panjabi, ps pushto, ro moldavian,
ro moldovan, si sinhalese, zh mandarin
"""
_PAIR = re.compile(r"(\w+) ([\w ]+)")
NAMES: dict[str, str] = dict(_PAIR.findall(_NAMED))  # code -> the name that Whisper gives it
_CODES: dict[str, str] = {name: code for code, name in _PAIR.findall(_NAMED + _ALSO_NAMED)}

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
    if word not in _CODES:
        raise _unknown(name)
    return _CODES[word]


def known_language_code(name: str) -> str:
    """For a job that has no model to ask."""
    if (code := language_code(name)) not in NAMES:
        raise _unknown(name)
    return code


def _unknown(name: str) -> InputError:
    return InputError(f"'{name[:40]}' is not a language that Whisper knows. Use a code such as en, de or zh.")
