"""Which model a server is asked for, when the user names none."""

import re
from dataclasses import dataclass

import httpx2

from whisperq.errors import InputError

NAME_THE_MODEL = "To do without its list of models, write URL,served-model=NAME."
_USUAL = "whisper-1"  # OpenAI's, which servers with one model tend to accept
_SIGNS = ("whisper", r"transcri|speech.recognition|(?<![a-z])(asr|stt)(?![a-z])")  # the surest first
_DESCRIBING = ("id", "root", "task")  # vLLM has the folder in `root`
_MOST_LISTED = 20


@dataclass(frozen=True)
class ServedModel:
    name: str
    source: str = ""

    @property
    def deviation(self) -> str:
        return f"model {self.name}" + (f" ({self.source})" if self.source else "")


def choose_model(listing: httpx2.Response, where: str) -> ServedModel:
    models = _described(listing)
    if not models:
        return ServedModel(_USUAL, "assumed: the server lists no models")
    marked = ([name for name, words in models.items() if re.search(sign, words)] for sign in _SIGNS)
    names = next(filter(None, marked), list(models))
    if names[1:]:
        listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if names[_MOST_LISTED:] else "")
        raise InputError(f"{where} lists several models: {listed}. Choose one with URL,served-model=NAME.")
    return ServedModel(names[0], "from the server's list")


def _described(listing: httpx2.Response) -> dict[str, str]:
    """Name -> what the server says of it. Empty for a reply that is no list of models."""
    try:
        entries = listing.json()["data"] if listing.is_success else []
        return {str(each["id"]): " ".join(str(each.get(key)) for key in _DESCRIBING).lower() for each in entries}
    except (ValueError, KeyError, TypeError):
        return {}
