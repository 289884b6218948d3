"""What a request asks for: the fields of OpenAI's form, over the server's own settings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from starlette.datastructures import FormData, UploadFile

from whisperq.decoding import Model
from whisperq.decoding.requests import AUTO
from whisperq.errors import InputError
from whisperq.options import DecodingOptions
from whisperq.serving.refusal import Refusal

_PLAIN, _TIMED = ("json", "text"), ("srt", "vtt", "verbose_json")
# Passing over one of these would give the client something else than it asked for.
_UNSUPPORTED = {
    "include": "For scores, ask for verbose_json.",
    "keywords": "Put the words in 'prompt'.",
    "known_speaker_names": "Whisper does not tell speakers apart.",
    "known_speaker_references": "Whisper does not tell speakers apart.",
}


@dataclass(frozen=True)
class Order:
    file: IO[bytes]
    decoding: DecodingOptions
    style: str  # the response's format
    stream: bool
    segments: bool  # verbose_json lists them

    @property
    def scores(self) -> bool:
        return self.style == "verbose_json" and self.segments


def read_order(form: FormData, model: Model, defaults: DecodingOptions) -> Order:
    if not isinstance(upload := form.get("file"), UploadFile):
        raise Refusal(400, "missing_file", "Send the audio as a file, in the field 'file'.", "file")
    for name, advice in _UNSUPPORTED.items():
        if _values(form, name):
            raise Refusal(400, "unsupported_parameter", f"'{name}' is not supported. {advice}", name)
    if any(name.startswith("chunking_strategy[") for name in form):
        raise _invalid("chunking_strategy", "can only be auto. Voice detection is the server's --vad")

    [style, *_] = _chosen(form, "response_format", (*_PLAIN, *_TIMED)) or ["json"]
    stream = any(word in ("true", "1") for word in _chosen(form, "stream", ("true", "false", "1", "0")))
    grains = _chosen(form, "timestamp_granularities", ("word", "segment"))
    stream = stream and style in _PLAIN  # whisper-1 ignores it too
    if grains and style in _PLAIN:
        raise _invalid("timestamp_granularities", "needs the response_format verbose_json, srt or vtt")

    prompt, refusals = form.get("prompt", defaults.prompt), model.requests.refusals
    assert not isinstance(prompt, UploadFile), "a form has one file"
    decoding = replace(
        _with_languages(form, model, defaults),
        prompt=prompt,
        temperature=_temperature(form, defaults.temperature),
        # A runtime with no timestamp rules gives a segment for each window.
        timestamps=defaults.timestamps or (style in _TIMED and "timestamps" not in refusals),
        word_timestamps="word" in grains if grains else defaults.word_timestamps and style in _TIMED,
    )
    if decoding.word_timestamps and "words" in refusals:
        raise Refusal(400, "unsupported_parameter", refusals["words"], "timestamp_granularities")
    if decoding.temperature and "temperature" in refusals:
        raise Refusal(400, "unsupported_parameter", refusals["temperature"], "temperature")
    _chosen(form, "chunking_strategy", ("auto",))  # every long recording is cut at pauses
    return Order(upload.file, decoding, style, stream, "segment" in grains or not grains)


def _with_languages(form: FormData, model: Model, defaults: DecodingOptions) -> DecodingOptions:
    """The server's `--languages` limits detection, so a request may still name any other."""
    one, several = _values(form, "language")[-1:], _values(form, "languages")
    if one and several:
        raise _invalid("languages", "cannot be sent together with 'language'")
    if one == [AUTO]:
        return replace(defaults, language=AUTO, languages=defaults.languages or model.requests.stored.languages)
    try:
        codes = model.checkpoint.vocabulary.languages_among(one or several)
    except InputError as error:
        raise Refusal(400, "invalid_value", str(error), "language" if one else "languages") from None
    if one:
        return replace(defaults, language=codes[0], languages=None)
    return replace(defaults, language=None, languages=codes) if several else defaults


def _temperature(form: FormData, default: float) -> float:
    if not (given := _values(form, "temperature")):
        return default
    with suppress(ValueError):
        if 0 <= (temperature := float(given[-1])) <= 1:
            return temperature
    raise _invalid("temperature", "must be a number from 0 to 1")


def _values(form: FormData, name: str) -> list[str]:
    """Clients send a list as `name[]` or as `name`, and some send an empty field for one that is not set."""
    given = (str(value).strip().lower() for key in (name, f"{name}[]") for value in form.getlist(key))
    return list(filter(None, given))


def _chosen(form: FormData, name: str, choices: Sequence[str]) -> list[str]:
    for value in (values := _values(form, name)):
        if value not in choices:
            raise _invalid(name, f"cannot be '{value[:40]}'. It takes: {', '.join(choices)}")
    return values


def _invalid(name: str, problem: str) -> Refusal:
    return Refusal(400, "invalid_value", f"'{name}' {problem}.", name)
