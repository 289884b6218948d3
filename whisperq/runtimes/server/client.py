"""Timed requests to a server, with retries that are in no time."""

import io
import os
import re
import time
import wave
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from ipaddress import IPv6Address, ip_address
from typing import Any

import httpx2
import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES, Floats
from whisperq.decoding.engine import Execution
from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.runtimes.process.messages import Audios, Handler, Message, milliseconds
from whisperq.runtimes.variant import KEY_ADVICE, Endpoint
from whisperq.system.retries import ATTEMPTS, is_transient, request_timeout, retrying

NAME_THE_MODEL = "To do without its list of models, write URL,served-model=NAME."
_USUAL = "whisper-1"  # OpenAI's, which servers with one model tend to accept
_SIGNS = ("whisper", r"transcri|speech.recognition|(?<![a-z])(asr|stt)(?![a-z])")  # the surest first
_DESCRIBING = ("id", "root", "task")  # vLLM has the folder in `root`
_MOST_LISTED = 20
_GREEDY_JSON = {"temperature": "0", "response_format": "json"}
_DEFAULT_TIMEOUT_S = 120
_PATIENCE = 2  # further seconds of waiting, for each second of audio beyond the first window
_OVERLOADED = "If it is overloaded, lower --concurrency."
_OPENAI_HOST = "api.openai.com"
_OPENAI_KEY = "OPENAI_API_KEY"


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


@dataclass(frozen=True)
class Answer:
    text: str
    started: float  # of the attempt that succeeded, on time.perf_counter's clock
    ended: float
    retries: int


class Client:
    """Safe to share between threads. It follows no redirect, so the key goes to one host only."""

    def __init__(self, endpoint: Endpoint, probing: bool = False) -> None:
        """With `probing`, a connection that cannot be made is not tried again."""
        self._endpoint, self._probing = endpoint, probing
        url, self._timeout = httpx2.URL(endpoint.url), request_timeout(_DEFAULT_TIMEOUT_S)
        self._key_variable, self._key = key_for(url, endpoint.key_env)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            limits=limits,
            # Given a transport, the client ignores the proxy variables.
            transport=httpx2.HTTPTransport(limits=limits) if is_this_machine(url) else None,
        )

    @cached_property
    def model(self) -> ServedModel:
        if self._endpoint.served_model:
            return ServedModel(self._endpoint.served_model)
        address, mark, query = self._endpoint.url.partition("?")
        where = address.removesuffix("audio/transcriptions") + "models"
        response, *_ = self._send("GET", where + mark + query, self._timeout, NAME_THE_MODEL)
        self._check_access(response, where, f" {NAME_THE_MODEL}")
        return choose_model(response, where)

    def transcribe(self, wav: bytes, language: str | None, prompt: str | None = None) -> Answer:
        form = {"model": self.model.name, "language": language, "prompt": prompt}
        fields = {name: value for name, value in form.items() if value} | _GREEDY_JSON
        timeout = self._timeout + _PATIENCE * max(0, len(wav) // 2 - WINDOW_SAMPLES) / SAMPLE_RATE
        content = {"data": fields, "files": {"file": ("clip.wav", wav, "audio/wav")}}
        response, started, ended, retries = self._send("POST", self._endpoint.url, timeout, _OVERLOADED, **content)
        if response.status_code == 413:
            raise InputError(
                f"{self._endpoint.name} refused a recording of {len(wav) / 2 / SAMPLE_RATE:,.0f} s "
                f"({len(wav) / 1e6:,.1f} MB as WAV) as too large (HTTP 413). Each is sent whole: raise the server's "
                "upload limit, or cut the recordings as your clients do."
            )
        return Answer(self._text(response), started, ended, retries)

    def _send(
        self, method: str, url: str, timeout: float, advice: str, **content: Any
    ) -> tuple[httpx2.Response, float, float, int]:
        """(the response, when its attempt started, when that ended, the attempts before it)"""
        failures = httpx2.TransportError, httpx2.HTTPStatusError
        final = (httpx2.ConnectError, httpx2.ConnectTimeout) if self._probing else ()
        limit, where = httpx2.Timeout(timeout, connect=min(timeout, 5)), url.partition("?")[0]
        try:
            for attempt in retrying(lambda error: isinstance(error, failures) and not isinstance(error, final)):
                with attempt:
                    started = time.perf_counter()
                    response = self._http.request(method, url, timeout=limit, **content)
                    ended = time.perf_counter()
                    if is_transient(response.status_code) and response.status_code != httpx2.codes.NOT_IMPLEMENTED:
                        response.raise_for_status()
        except failures as error:
            answered = isinstance(error, httpx2.HTTPStatusError)
            problem = f"HTTP {response.status_code}" if answered else f"{type(error).__name__}: {first_line(error)}"
            if isinstance(error, final):
                message = f"No connection could be made ({problem}). Check the URL, and that the server is up."
            else:
                message = f"{where} failed {ATTEMPTS} times ({problem}). Check that the server is up. {advice}"
            raise WhisperqError(self._hide_key(message)) from None  # the cause would show the URL's query
        return response, started, ended, attempt.retry_state.attempt_number - 1

    def _check_access(self, response: httpx2.Response, where: str, advice: str = "") -> None:
        if (status := response.status_code) in (401, 403):
            raise InputError(f"{where} refused the request (HTTP {status}). {key_advice(self._key_variable)}{advice}")

    def _text(self, response: httpx2.Response) -> str:
        where, status = self._endpoint.name, response.status_code
        self._check_access(response, where)
        try:
            text = response.json()["text"] if response.is_success else None
        except (ValueError, KeyError, TypeError):
            text = None
        if not isinstance(text, str):
            raise InputError(
                f"{where} sent no transcript (HTTP {status}: {' '.join(self._hide_key(response.text).split())[:200]}). "
                "Check the URL, and name the model with URL,served-model=NAME."
            )
        return text.strip()

    def _hide_key(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


def to_wav(audio: Floats) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(np.clip(np.rint(audio * 32768), -32768, 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def timed_client(endpoint: Endpoint, probing: bool = False) -> tuple[Message, Handler]:
    client = Client(endpoint, probing)

    def transcribe(request: Message, audios: Audios) -> Message:
        wavs = list(map(to_wav, audios))  # before any clock starts
        send = partial(client.transcribe, prompt=request.get("prompt"))
        with ThreadPoolExecutor(request["concurrency"] or 1) as pool:
            answers = list(pool.map(send, wavs, request["languages"]))
        latencies = [answer.ended - answer.started for answer in answers]
        wall = time_covered([(answer.started, answer.ended) for answer in answers])
        clips = [
            {
                "text": answer.text,
                "language": language,
                "generated_tokens": None,
                "stop_reason": None,
                "windows": 1,
                "retries": answer.retries,
                # Among local rows the clips are one call, and a latency is that of the call.
                "latency_ms": milliseconds(latency if request["concurrency"] else wall),
                "busy_ms": milliseconds(wall * latency / sum(latencies)),
                "stages_ms": None,
            }
            for answer, latency, language in zip(answers, latencies, request["languages"], strict=True)
        ]
        return {"clips": clips, "peak_memory_bytes": None}

    return asdict(Execution("server", "remote", Endpoint.scheme, "unknown", (client.model.deviation,))), transcribe


def time_covered(spans: Sequence[tuple[float, float]]) -> float:
    """How long at least one span was open. Failed attempts and the waits after them are not among the spans."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def key_for(url: httpx2.URL, variable: str | None) -> tuple[str, str]:
    """(the variable, its key), or two empty strings. A server gets no key that was not named for it."""
    openai = url.scheme == "https" and f".{url.host}".endswith(f".{_OPENAI_HOST}")
    name = variable or _OPENAI_KEY * openai
    return (name, key) if (key := os.environ.get(name, "").strip()) else ("", "")


def key_advice(variable: str) -> str:
    """For a refusal, given the variable whose key was sent."""
    return f"It was sent the key in {variable}. {KEY_ADVICE}" if variable else KEY_ADVICE


def is_this_machine(url: httpx2.URL) -> bool:
    try:
        address = ip_address(url.host)
    except ValueError:
        return url.host.rstrip(".").rpartition(".")[2] == "localhost"
    address = (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address
