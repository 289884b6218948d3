"""The audio routes: a request gets its place in the queue and its thread, and loses both when its client leaves."""

import asyncio
import json
import math
import threading
import zlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from whisperq.data.languages import NAMES
from whisperq.decoding import Model
from whisperq.decoding.transcript import Segment, Transcript
from whisperq.errors import InputError
from whisperq.options import DecodingOptions
from whisperq.serving import request as upload
from whisperq.serving.batcher import Batcher
from whisperq.serving.metrics import Metrics
from whisperq.serving.options import ServingOptions
from whisperq.serving.refusal import LEFT, Refusal, client_left, our_fault
from whisperq.serving.request import AudioRequest, read_request
from whisperq.serving.worker import RequestWorker, Turns
from whisperq.system.machine import default_threads

OUTCOME = "whisperq.status"  # in a request's scope: how it ended, where a stream's 200 was sent long before
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_News = str | Transcript | Refusal
_FRAMES_A_SECOND = 100  # `seek` counts mel frames


class AudioRoutes:
    def __init__(
        self, model: Model, batcher: Batcher, defaults: DecodingOptions, limits: ServingOptions, metrics: Metrics
    ) -> None:
        self._model, self._batcher, self._limits, self._metrics = model, batcher, limits, metrics
        self._defaults = replace(defaults, task=model.requests.of(defaults).task)
        self._turns = Turns(max(1, default_threads() // 4))
        self._taken = 0  # only the event loop changes it
        self._watchers: set[asyncio.Task[None]] = set()  # the loop holds a task weakly
        metrics.in_flight.set_function(lambda: self._taken)

    async def transcribe(self, request: Request) -> Response:
        return await self._answer(request, self._defaults)

    async def translate(self, request: Request) -> Response:
        translating = replace(self._defaults, task="translate")
        try:
            self._model.requests.of(translating)
        except InputError as error:
            raise Refusal(400, "unsupported_task", str(error)) from None
        return await self._answer(request, translating)

    async def _answer(self, request: Request, defaults: DecodingOptions) -> Response:
        limits, form = self._limits, None
        upload.check_headers(request, limits.max_upload_mb)
        if self._taken >= limits.max_queue:
            raise Refusal(429, "queue_full", f"The queue is full, with {self._taken} requests. Try again shortly.")
        self._taken += 1
        try:
            form = await upload.receive_form(request, limits.max_upload_mb)
            asked = read_request(form, self._model, defaults)
            news = self._begin(
                request, RequestWorker(asked, self._model, self._batcher, self._turns, limits.max_seconds)
            )
        except BaseException:
            self._taken -= 1
            if form:
                await form.close()
            raise
        if isinstance(first := await news.get(), Refusal):
            return first.response()
        if isinstance(first, Transcript):
            return reply(first, asked)
        return StreamingResponse(_events(news), headers=_UNBUFFERED, media_type="text/event-stream")

    def _begin(self, request: Request, worker: RequestWorker) -> asyncio.Queue[_News]:
        news, loop = asyncio.Queue[_News](), asyncio.get_running_loop()

        def deliver(item: _News) -> None:
            if not isinstance(item, str):  # the place is free before the client hears, so its next request finds one
                self._taken -= 1
                request.scope[OUTCOME] = item.status if isinstance(item, Refusal) else 200
            news.put_nowait(item)

        def tell(item: _News) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(deliver, item)

        async def watch() -> None:
            while (await request.receive())["type"] != "http.disconnect":  # which also follows a whole response
                pass
            worker.cancel()

        request.scope[OUTCOME] = LEFT  # unless the work ends first
        threading.Thread(target=lambda: tell(self._outcome(worker, tell)), daemon=True).start()
        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.discard)
        return news

    def _outcome(self, worker: RequestWorker, tell: Callable[[str], None]) -> Transcript | Refusal:
        try:
            for text in worker.texts():
                tell(text)
            result = worker.transcript()
        except Exception as error:
            if worker.cancelled:
                return client_left()
            if isinstance(error, CancelledError):
                return Refusal(503, "stopping", "The server is stopping. Send the request again.")
            return error if isinstance(error, Refusal) else our_fault(error)
        self._metrics.audio.inc(result.duration_s)
        self._metrics.stops.labels(result.stop_reason).inc()
        return result


async def _events(news: asyncio.Queue[_News]) -> AsyncIterator[str]:
    while isinstance(item := await news.get(), str):
        yield event(item)
    yield event(item)


def reply(result: Transcript, asked: AudioRequest) -> Response:
    headers = {"Whisperq-Stop-Reason": result.stop_reason}
    if asked.style == "text":
        return Response(result.text + "\n", headers=headers, media_type="text/plain")
    if asked.style == "srt":
        return Response(result.to_srt(), headers=headers, media_type="text/plain")
    if asked.style == "vtt":
        return Response(result.to_vtt(), headers=headers, media_type="text/vtt")
    content = _verbose(result, asked) if asked.style == "verbose_json" else {"text": result.text}
    usage = {"type": "duration", "seconds": math.ceil(result.duration_s)}
    return JSONResponse(content | {"usage": usage}, headers=headers)


def event(news: str | Transcript | Refusal) -> str:
    """A server-sent event: more text, the whole text, or an error."""
    if isinstance(news, Refusal):
        content = news.to_json()
    elif isinstance(news, Transcript):
        content = {"type": "transcript.text.done", "text": news.text}
    else:
        content = {"type": "transcript.text.delta", "delta": news}
    return f"data: {json.dumps(content)}\n\n"


def _verbose(result: Transcript, asked: AudioRequest) -> dict[str, Any]:
    task = asked.decoding.task
    code = "en" if task == "translate" else result.language or ""
    content = {"task": task, "language": NAMES.get(code, code), "duration": result.duration_s, "text": result.text}
    lists: dict[str, Any] = {}
    if asked.segments:
        lists["segments"] = [_segment(*each, asked.decoding.temperature) for each in enumerate(result.segments)]
    if result.words is not None:
        lists["words"] = [vars(word) | {"word": word.word.strip()} for word in result.words]
    return content | lists


def _segment(number: int, segment: Segment, temperature: float) -> dict[str, Any]:
    text = segment.text.encode()
    return {
        "id": number,
        "seek": round(segment.start * _FRAMES_A_SECOND),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": temperature,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": segment.no_speech,
    }
