"""Receiving a request's form, and what it asks for: OpenAI's fields, over the server's own settings."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from whisperq.decoding import Model
from whisperq.decoding.requests import AUTO
from whisperq.errors import InputError
from whisperq.options import DecodingOptions
from whisperq.serving.refusal import Refusal, client_left

_PLAIN, _TIMED = ("json", "text"), ("srt", "vtt", "verbose_json")
# Passing over one of these would give the client something else than it asked for.
_UNSUPPORTED = {
    "include": "For scores, ask for verbose_json.",
    "keywords": "Put the words in 'prompt'.",
    "known_speaker_names": "Whisper does not tell speakers apart.",
    "known_speaker_references": "Whisper does not tell speakers apart.",
}
# A sender that stalls or trickles would keep its place in the queue, and hold up a shutdown.
_PATIENCE_S = 30
_SLOWEST = 2000  # bytes a second, which live Opus exceeds
_FIELDS, _FIELD_BYTES = 128, 64 * 1024


@dataclass(frozen=True)
class AudioRequest:
    file: IO[bytes]
    decoding: DecodingOptions
    style: str  # the response's format
    stream: bool
    segments: bool  # verbose_json lists them

    @property
    def scores(self) -> bool:
        return self.style == "verbose_json" and self.segments


def read_request(form: FormData, model: Model, defaults: DecodingOptions) -> AudioRequest:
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
    return AudioRequest(upload.file, decoding, style, stream, "segment" in grains or not grains)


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


def check_headers(request: Request, most_mb: float) -> None:
    _check_size(int(request.headers.get("content-length", 0)), most_mb)
    if parse_options_header(request.headers.get("content-type"))[0].lower() != b"multipart/form-data":
        raise Refusal(400, "invalid_body", "Send multipart/form-data, with the audio in the field 'file'.")


async def receive_form(request: Request, most_mb: float) -> FormData:
    """A file of over 1 MB goes to a temporary one that has no name."""
    limits = {"max_files": 1, "max_fields": _FIELDS, "max_part_size": _FIELD_BYTES}
    try:
        return await MultiPartParser(request.headers, _body(request, most_mb), **limits).parse()
    except MultiPartException as error:
        raise Refusal(400, "invalid_body", f"The form cannot be read. {error.message}") from None
    except ClientDisconnect:
        raise client_left() from None
    except TimeoutError:
        raise Refusal(408, "upload_stalled", "The upload stalled, or was too slow. Send it again.") from None


async def _body(request: Request, most_mb: float) -> AsyncGenerator[bytes, None]:
    now, chunks, size = asyncio.get_running_loop().time, request.stream(), 0
    deadline = now() + _PATIENCE_S
    while True:
        async with asyncio.timeout_at(deadline):
            if not (chunk := await anext(chunks, None)):
                return
        _check_size(size := size + len(chunk), most_mb)
        deadline = min(deadline + len(chunk) / _SLOWEST, now() + _PATIENCE_S)
        yield chunk


def _check_size(size: int, most_mb: float) -> None:
    if size > most_mb * 1e6:
        message = f"The request is over the limit of {most_mb:,g} MB. Compress the audio, or cut it into parts."
        raise Refusal(413, "file_too_large", message, "file")
