"""Keeping Ctrl-C and SIGTERM from being lost inside a library.

A signal's handler stops the program by raising. Compiled code can discard that exception: PyAV does whenever the signal
comes while it raises one of its own, which it does for every frame of audio.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

_AHEAD = 16  # items made under one guard, which costs a fifth as much as decoding a second of WAV


@contextmanager
def interruptible() -> Iterator[None]:
    """Whatever a handler raises inside the block also leaves it."""
    raised: list[BaseException] = []

    def remember(handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except BaseException as stop:
            raised.append(stop)
            raise

    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # handlers run in no other
                for number in (signal.SIGINT, signal.SIGTERM):
                    if callable(handler := signal.getsignal(number)):
                        stack.callback(_restore, number, handler, ours := partial(remember, handler))
                        signal.signal(number, ours)
            yield
    finally:
        if raised:
            raise raised.pop()  # left in the list, it would keep its own frames alive


def _restore(number: int, handler: Callable[..., Any], ours: Callable[..., Any]) -> None:
    if signal.getsignal(number) is ours:  # a handler may have installed another
        signal.signal(number, handler)


def interruptibly(items: Iterator[T]) -> Iterator[T]:
    """Guards the making of the items, and nothing that the caller does in between."""
    if threading.current_thread() is not threading.main_thread():
        yield from items
        return
    while True:
        with interruptible():
            batch = list(islice(items, _AHEAD))
        yield from batch
        if len(batch) < _AHEAD:
            return
