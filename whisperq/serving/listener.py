"""The socket, and the server's life: HTTP on a thread of its own, the model on the caller's, and how both end."""

import asyncio
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.serving.batcher import Batcher
from whisperq.system.progress import log

_ACCEPTED_AT_ONCE = 32  # before idle connections can make room for them
_BACKLOG = 2048
_LAST_WORDS_S = 2  # to tell the clients, when the model has stopped
KEEP_ALIVE_S = 75  # above that of clients and load balancers, or they would send on a connection that is closing
_FIRST_REQUEST_S = 15
_LINES_A_MINUTE = 10


@contextmanager
def bound(host: str, port: int) -> Iterator[socket.socket]:
    """It refuses connections until `run`. So a port that is taken shows before a model is loaded."""
    with ExitStack() as stack:
        with _explained(host, port):
            family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            # asyncio turns off Nagle's delay only for a socket that names its protocol.
            own = stack.enter_context(socket.socket(family, kind, protocol))
            own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            own.bind(address)
        yield own


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"Cannot listen on {host}, port {port} ({cause}). Pass another --host or --port.") from error


def is_loopback(own: socket.socket) -> bool:
    return ip_address(own.getsockname()[0]).is_loopback


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for own in sockets or ():
            own.listen(_BACKLOG)  # asyncio has one number for both, and has just shortened the kernel's queue to it

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if count := len(self.server_state.tasks):
            log.info("Finishing %d accepted request(s), and taking no more.", count)
        await super().shutdown(sockets)


def run(app: ASGIApp, batcher: Batcher, own: socket.socket, name: str) -> None:
    """Returns once SIGTERM or Ctrl-C has come, and every accepted request is answered."""
    config = uvicorn.Config(
        app,
        http=Connection,
        loop="asyncio",
        lifespan="off",
        ws="none",
        backlog=_ACCEPTED_AT_ONCE,
        timeout_keep_alive=KEEP_ALIVE_S,
        log_config=None,
        access_log=False,
    )
    server = _Server(config)

    def stop(number: int, _: object) -> None:
        if server.should_exit and number == signal.SIGINT:  # a wrapper may well pass on a second SIGTERM
            raise KeyboardInterrupt
        server.should_exit = True

    host, port = own.getsockname()[:2]
    with _explained(host, port):
        own.listen(_BACKLOG)
    with bounded_logs(), ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, stop))
        (http := threading.Thread(target=server.run, args=[[own]], daemon=True)).start()
        log.info("Serving %s at http://%s:%d/v1", name, f"[{host}]" if ":" in host else host, port)
        try:
            batcher.run(http.is_alive)
            if not server.should_exit:
                raise WhisperqError("The HTTP server stopped by itself. The lines above have the cause.")
        finally:
            server.should_exit = True
            http.join(_LAST_WORDS_S)


class Connection(H11Protocol):
    """uvicorn limits neither the wait for a first request, nor that for headers which have begun."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(_FIRST_REQUEST_S, self._close_if_idle)
        if len(self.connections) > _most_connections():
            idle = (each for each in self.connections if isinstance(each, Connection) and each.is_idle)
            min(idle, key=lambda each: each._deadline.when(), default=self).transport.abort()

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(KEEP_ALIVE_S + _FIRST_REQUEST_S, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    @property
    def is_idle(self) -> bool:
        answered = self.cycle is None or (self.cycle.response_complete and not self.transport.get_write_buffer_size())
        return answered and not self.transport.is_closing()

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


def _most_connections() -> int:
    """The other half of the open files is for uploads, and for connections on their way in and out."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return limit // 2 if limit > 0 else 10_000


@contextmanager
def bounded_logs() -> Iterator[None]:
    """These libraries write a line, or a traceback, for each bad connection."""
    minute = lines = 0

    def has_room(_: logging.LogRecord) -> bool:
        nonlocal minute, lines
        now = int(time.monotonic() // 60)
        minute, lines = now, lines + 1 if now == minute else 1
        return lines <= _LINES_A_MINUTE

    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("asyncio", "uvicorn.error", "python_multipart.multipart")):
            logger.addFilter(has_room)
            stack.callback(logger.removeFilter, has_room)
        yield
