"""The routes, and what every request passes on its way to one: the key, the metrics and OpenAI's shape of errors."""

import hmac
import os
import time
from collections.abc import Sequence
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whisperq.serving.metrics import Metrics
from whisperq.serving.refusal import Refusal, our_fault
from whisperq.serving.routes import OUTCOME, AudioRoutes

_OPEN = ("/health", "/metrics")  # to probes and scrapers, which have no key
_TRANSCRIPTIONS, _TRANSLATIONS, _MODELS = "/v1/audio/transcriptions", "/v1/audio/translations", "/v1/models"
_API = _TRANSCRIPTIONS, _TRANSLATIONS, _MODELS


def make_app(audio: AudioRoutes, name: str, key: str, origins: Sequence[str], metrics: Metrics) -> Starlette:
    """With an empty `key`, none is asked for."""
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "whisperq"}

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def model(request: Request) -> Response:
        return JSONResponse(card | {"id": request.path_params["name"] or name})

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def scrape(request: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = [
        Route(_TRANSCRIPTIONS, audio.transcribe, methods=["POST"]),
        Route(_TRANSLATIONS, audio.translate, methods=["POST"]),
        Route(_MODELS, models),
        Route(_MODELS + "/{name:path}", model),
        Route("/health", health),
        Route("/metrics", scrape),
    ]
    gate = Middleware(_Gate, key=key, metrics=metrics)
    # Outside the gate: a browser's preflight has no key, and its page must be able to read a refusal.
    allowed: dict[str, Any] = {
        "allow_methods": ["GET", "POST"],
        "allow_headers": ["*"],
        "expose_headers": ["Whisperq-Stop-Reason", "Retry-After"],
    }
    pages = [Middleware(CORSMiddleware, allow_origins=list(origins), **allowed)] if origins else []
    return Starlette(routes=routes, middleware=[*pages, gate], exception_handlers={HTTPException: _no_route})


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}. This server has POST {_TRANSCRIPTIONS}, POST {_TRANSLATIONS} and GET {_MODELS}."
    return JSONResponse(Refusal(error.status_code, "unknown_url", message).to_json(), error.status_code, error.headers)


class _Gate:
    def __init__(self, app: ASGIApp, key: str, metrics: Metrics) -> None:
        self._app, self._key, self._metrics = app, os.fsencode(key), metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._app if scope["path"] in _OPEN else self._guarded)(scope, receive, send)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_key(Headers(scope=scope))
            await self._app(scope, receive, noting)
        except Refusal as refusal:
            await refusal.response()(scope, receive, noting)
        except Exception as error:  # such as a full disk under an upload
            scope[OUTCOME] = (fault := our_fault(error)).status
            if not status:
                await fault.response()(scope, receive, noting)
        route, status = scope["path"] if scope["path"] in _API else "other", scope.get(OUTCOME, status)
        self._metrics.requests.labels(route, status).inc()
        if status == 200:
            self._metrics.latency.labels(route).observe(time.perf_counter() - started)

    def _check_key(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self._key)
        if self._key and not right:
            raise Refusal(401, "invalid_api_key", "The API key is missing or wrong. Send 'Authorization: Bearer KEY'.")
