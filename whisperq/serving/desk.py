"""The audio routes: a request gets its place in the queue and its thread, and loses both when its client leaves."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from whisperq.decoding import Model, Transcript
from whisperq.errors import InputError
from whisperq.options import DecodingOptions
from whisperq.serving import replies, upload
from whisperq.serving.batcher import Batcher
from whisperq.serving.metrics import Metrics
from whisperq.serving.options import ServingOptions
from whisperq.serving.order import read_order
from whisperq.serving.refusal import LEFT, Refusal, client_left, our_fault
from whisperq.serving.turns import Turns
from whisperq.serving.work import Work
from whisperq.system.machine import default_threads

OUTCOME = "whisperq.status"  # in a request's scope: how it ended, where a stream's 200 was sent long before
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_News = str | Transcript | Refusal


class Desk:
    def __init__(
        self, model: Model, batcher: Batcher, defaults: DecodingOptions, limits: ServingOptions, metrics: Metrics
    ) -> None:
        self._model, self._batcher, self._limits, self._metrics = model, batcher, limits, metrics
        self._defaults = replace(defaults, task=model.requests.of(defaults).options.task)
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
            order = read_order(form, self._model, defaults)
            news = self._begin(request, Work(order, self._model, self._batcher, self._turns, limits.max_seconds))
        except BaseException:
            self._taken -= 1
            if form:
                await form.close()
            raise
        if isinstance(first := await news.get(), Refusal):
            return first.response()
        if isinstance(first, Transcript):
            return replies.reply(first, order)
        return StreamingResponse(_events(news), headers=_UNBUFFERED, media_type="text/event-stream")

    def _begin(self, request: Request, work: Work) -> asyncio.Queue[_News]:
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
            work.cancel()

        request.scope[OUTCOME] = LEFT  # unless the work ends first
        threading.Thread(target=lambda: tell(self._outcome(work, tell)), daemon=True).start()
        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.discard)
        return news

    def _outcome(self, work: Work, tell: Callable[[str], None]) -> Transcript | Refusal:
        try:
            for text in work.texts():
                tell(text)
            result = work.transcript()
        except Exception as error:
            if work.cancelled:
                return client_left()
            if isinstance(error, CancelledError):
                return Refusal(503, "stopping", "The server is stopping. Send the request again.")
            return error if isinstance(error, Refusal) else our_fault(error)
        self._metrics.audio.inc(result.duration_s)
        self._metrics.stops.labels(result.stop_reason).inc()
        return result


async def _events(news: asyncio.Queue[_News]) -> AsyncIterator[str]:
    while isinstance(item := await news.get(), str):
        yield replies.event(item)
    yield replies.event(item)
