"""Giving up on a Hub that has gone silent, and waiting for one that is only slow."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")


def unless_stalled(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError once a whole span of `seconds` brings no data. One row can need a download of 100 MB.

    The Hub client retries for many minutes, so it runs on a thread that can be left behind.
    """
    from huggingface_hub import get_session

    result: Future[T] = Future()
    responses: list[Any] = []

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    hooks, received = get_session().event_hooks["response"], 0
    hooks.append(responses.append)
    try:
        threading.Thread(target=run, daemon=True).start()
        while not wait([result], seconds).done:
            before, received = received, sum(each.num_bytes_downloaded for each in responses if each.is_success)
            if received == before:
                raise TimeoutError(f"no answer in {seconds:.0f} s")
        return result.result()
    finally:
        hooks.remove(responses.append)
