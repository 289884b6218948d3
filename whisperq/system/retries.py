"""When an HTTP request is worth sending again, and how long to wait."""

from collections.abc import Callable
from typing import Any

import tenacity

from whisperq.system.limits import positive_setting

ATTEMPTS = 5
_FIRST_WAIT_S = 0.5
_LONGEST_WAIT_S = 30


def request_timeout(default: float) -> float:
    """Seconds of silence after which a request has stalled."""
    return positive_setting("WHISPERQ_REQUEST_TIMEOUT", default, "seconds")


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def retrying(worth_it: Callable[[BaseException], bool]) -> tenacity.Retrying:
    """Waits as long as a reply's Retry-After asks, or else twice as long each time. The last error is raised."""

    def wait(state: Any) -> float:
        asked = getattr(getattr(state.outcome.exception(), "response", None), "headers", {}).get("Retry-After", "")
        backoff = tenacity.wait_exponential(_FIRST_WAIT_S)
        return min(float(asked), _LONGEST_WAIT_S) if asked.isdecimal() else backoff(state)

    stop, retry = tenacity.stop_after_attempt(ATTEMPTS), tenacity.retry_if_exception(worth_it)
    return tenacity.Retrying(stop=stop, retry=retry, wait=wait, reraise=True)
