"""Users' text on a terminal, where a control character could rewrite the screen or the clipboard."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed


def harmless(text: str) -> str:
    """The escapes are JSON's, so JSON keeps its meaning."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str, end: str = "\n") -> None:
    print(harmless(text), end=end, flush=True)
