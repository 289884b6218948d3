"""A running OpenAI-compatible `/v1/audio/transcriptions` endpoint, such as `vllm serve`."""

import hashlib
import io
import os
import time
import wave
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import urlsplit

import httpx2
import numpy as np

from whisperq.data.audio import SAMPLE_RATE, Floats
from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.retries import ATTEMPTS, is_transient, request_timeout, wait_to_retry

KEY_VARIABLES = ("WHISPERQ_API_KEY", "VLLM_API_KEY", "OPENAI_API_KEY")
_ROUTE = "/v1/audio/transcriptions"
_DEFAULT_TIMEOUT_S = 120


@dataclass(frozen=True)
class Endpoint:
    url: str
    served_model: str | None
    scheme: ClassVar[str] = "unknown"

    @classmethod
    def parse(cls, url: str, served_model: str | None) -> "Endpoint":
        """Takes the server's address, its `/v1`, or the whole route."""
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018 (it raises for a bad port)
        except ValueError as error:
            raise InputError(f"A server's URL cannot be read ({error}). Write it as http://HOST:PORT.") from error
        if parts.username or parts.password or not parts.hostname:
            raise InputError(f"A server's URL needs a host, and no password: put the key in {KEY_VARIABLES[0]}.")
        path = parts.path.rstrip("/")
        path = path if path.endswith("/audio/transcriptions") else path.removesuffix("/v1") + _ROUTE
        return cls(parts._replace(path=path, fragment="").geturl(), served_model)

    @property
    def name(self) -> str:
        """Without the query, which may hold a token."""
        return self.url.partition("?")[0]

    @property
    def digest(self) -> str:
        """Equal for two spellings of one served model."""
        return hashlib.sha256(f"{self.url} {self.served_model}".encode()).hexdigest()


@dataclass(frozen=True)
class Answer:
    text: str
    started: float  # of the attempt that succeeded, on time.perf_counter's clock
    ended: float
    retries: int


class Client:
    """Safe to share between threads. It follows no redirect, so the key goes to one host only."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._key = next(filter(None, map(os.environ.get, KEY_VARIABLES)), "").strip()
        timeout = request_timeout(_DEFAULT_TIMEOUT_S)
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 5)),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )

    def transcribe(self, wav: bytes, language: str | None) -> Answer:
        form = {
            "model": self._endpoint.served_model,
            "language": language,
            "temperature": "0",
            "response_format": "json",
        }
        fields = {name: value for name, value in form.items() if value}
        for attempt in range(ATTEMPTS):
            response, started = None, time.perf_counter()
            try:
                response = self._http.post(
                    self._endpoint.url, data=fields, files={"file": ("clip.wav", wav, "audio/wav")}
                )
            except httpx2.TransportError as error:
                problem = f"{type(error).__name__}: {first_line(error)}"
            else:
                ended = time.perf_counter()
                if not is_transient(response.status_code):
                    return Answer(self._text(response), started, ended, attempt)
                problem = f"HTTP {response.status_code}"
            if attempt + 1 < ATTEMPTS:
                wait_to_retry(attempt, response)
        raise WhisperqError(
            self._hide_key(f"{self._endpoint.name} failed {ATTEMPTS} times ({problem}). ")
            + "Check that the server is up, or lower --concurrency."
        )

    def _text(self, response: httpx2.Response) -> str:
        where, status = self._endpoint.name, response.status_code
        if status in (401, 403):
            raise InputError(f"{where} refused the request (HTTP {status}). Put its key in {KEY_VARIABLES[0]}.")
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
