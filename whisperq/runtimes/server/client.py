"""Timed requests to a server, with retries that are in no time."""

import io
import time
import wave
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import httpx2
import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.audio.windows import split_at_pauses
from whisperq.data.languages import UNSPACED
from whisperq.decoding.engine import Execution
from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.runtimes.process.messages import Audios, Handler, Message, milliseconds
from whisperq.runtimes.server.access import is_this_machine, key_advice, key_for
from whisperq.runtimes.variant import Endpoint
from whisperq.system.retries import ATTEMPTS, is_transient, request_timeout, retrying

_GREEDY_JSON = {"temperature": "0", "response_format": "json"}
_DEFAULT_TIMEOUT_S = 120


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
        url, timeout = httpx2.URL(endpoint.url), request_timeout(_DEFAULT_TIMEOUT_S)
        self._key_variable, self._key = key_for(url)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 5)),
            limits=limits,
            # Given a transport, the client ignores the proxy variables.
            transport=httpx2.HTTPTransport(limits=limits) if is_this_machine(url) else None,
        )

    def transcribe(self, wav: bytes, language: str | None) -> Answer:
        form = {"model": self._endpoint.served_model, "language": language}
        fields = {name: value for name, value in form.items() if value} | _GREEDY_JSON
        failures = httpx2.TransportError, httpx2.HTTPStatusError
        try:
            for attempt in retrying(lambda error: isinstance(error, failures)):
                with attempt:
                    started, files = time.perf_counter(), {"file": ("clip.wav", wav, "audio/wav")}
                    response = self._http.post(self._endpoint.url, data=fields, files=files)
                    ended = time.perf_counter()
                    if is_transient(response.status_code):
                        response.raise_for_status()
        except failures as error:
            answered = isinstance(error, httpx2.HTTPStatusError)
            problem = f"HTTP {response.status_code}" if answered else f"{type(error).__name__}: {first_line(error)}"
            raise WhisperqError(
                self._hide_key(f"{self._endpoint.name} failed {ATTEMPTS} times ({problem}). ")
                + "Check that the server is up, or lower --concurrency."
            ) from None  # the cause would show the URL's query
        return Answer(self._text(response), started, ended, attempt.retry_state.attempt_number - 1)

    def _text(self, response: httpx2.Response) -> str:
        where, status = self._endpoint.name, response.status_code
        if status in (401, 403):
            raise InputError(f"{where} refused the request (HTTP {status}). {key_advice(self._key_variable)}")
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


def timed_client(endpoint: Endpoint) -> tuple[Message, Handler]:
    client = Client(endpoint)

    def send(wavs: list[bytes], language: str | None) -> list[Answer]:
        return [client.transcribe(wav, language) for wav in wavs]

    def transcribe(request: Message, audios: Audios) -> Message:
        # The same windows as in the vllm runtime, encoded before any clock starts.
        wavs = [[to_wav(window) for _, window in split_at_pauses([audio])] for audio in audios]
        with ThreadPoolExecutor(request["concurrency"]) as pool:
            answered = list(pool.map(send, wavs, request["languages"]))
        latencies = [sum(answer.ended - answer.started for answer in answers) for answers in answered]
        wall = time_covered([(answer.started, answer.ended) for answers in answered for answer in answers])
        clips = [
            {
                "text": ("" if language in UNSPACED else " ").join(answer.text for answer in answers),
                "language": language,
                "generated_tokens": None,
                "stop_reason": None,
                "windows": len(answers),
                "retries": sum(answer.retries for answer in answers),
                "latency_ms": milliseconds(latency),
                "busy_ms": milliseconds(wall * latency / sum(latencies)),
                "stages_ms": None,
            }
            for answers, latency, language in zip(answered, latencies, request["languages"], strict=True)
        ]
        return {"clips": clips, "peak_memory_bytes": None}

    return asdict(Execution("server", "remote", Endpoint.scheme, "unknown")), transcribe


def time_covered(spans: Sequence[tuple[float, float]]) -> float:
    """How long at least one span was open. Failed attempts and the waits after them are not among the spans."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
