"""What transcribers write that nobody said."""

import re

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


def spoken_part(text: str) -> str:
    text = _AROUND_SPEECH.sub(lambda found: f" {found[found.lastindex or 0]} ", text)
    # Whisper's English normalizer would drop all that lies between two brackets of different kinds.
    return re.sub(r"[\[<(]", " ", _EVENT.sub(" ", _PARTLY_SAID.sub("", text)))
