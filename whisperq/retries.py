"""When an HTTP request is worth sending again, and how long to wait."""

import os
import time

import httpx2

from whisperq.errors import InputError

ATTEMPTS = 5
_FIRST_WAIT_S = 0.5
_LONGEST_WAIT_S = 30


def request_timeout(default: float) -> float:
    """Seconds of silence after which a request has stalled."""
    try:
        seconds = float(os.environ.get("WHISPERQ_REQUEST_TIMEOUT") or default)
    except ValueError:
        seconds = 0
    if not 0 < seconds < float("inf"):
        raise InputError("WHISPERQ_REQUEST_TIMEOUT must be a number of seconds, above 0.")
    return seconds


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def wait_to_retry(attempt: int, response: httpx2.Response | None) -> None:
    asked = response.headers.get("Retry-After", "") if response is not None else ""
    time.sleep(min(float(asked), _LONGEST_WAIT_S) if asked.isdecimal() else _FIRST_WAIT_S * 2**attempt)
