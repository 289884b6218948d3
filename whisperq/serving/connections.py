"""Keeping connections that ask for nothing from using up the server's open files, or its log."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE_S = 75  # above that of clients and load balancers, or they would send on a connection that is closing
_FIRST_REQUEST_S = 15
_LINES_A_MINUTE = 10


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
