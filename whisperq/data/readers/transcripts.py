"""What a transcript means, whichever reader found it."""

import unicodedata

_UNSCORED = "ignore_time_segment_in_scoring"  # NIST's mark for speech that nobody wrote down


def transcript(text: str | None) -> str | None:
    """None where the clip is not transcribed. Accents and spaces are spelled one way, whatever saved the file."""
    if text is None or _UNSCORED in text.lower():
        return None
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
