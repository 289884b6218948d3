"""Progress with a time estimate, on standard error. It shows when the `whisperq` logger is at INFO."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from whisperq.system.printing import harmless


def _made_harmless(record: logging.LogRecord) -> bool:
    record.msg, record.args = harmless(record.getMessage()), ()
    return True


log = logging.getLogger("whisperq")
log.addFilter(_made_harmless)

_LOG_EVERY_S = 15


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that adds to the work done. Draws a bar on a terminal, and writes lines elsewhere."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        # No refresh thread: it would wake up inside timed runs.
        plain: dict[str, Any] = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
        with Progress(console=Console(file=sys.stderr), speed_estimate_period=3600, **plain) as bar:
            task = bar.add_task(escape(harmless(label)), total=total)
            yield lambda amount: bar.update(task, advance=amount, refresh=True)
            bar.update(task, completed=total)
        return

    done = first = started = next_line = 0.0

    def advance(amount: float) -> None:
        nonlocal done, first, started, next_line
        now = time.monotonic()
        if not done:  # the rate is taken from here on, since the first step also pays for the set-up
            first, started, next_line = amount, now, now + _LOG_EVERY_S / 3
        done += amount
        if now >= next_line and first < done < total:
            next_line = now + _LOG_EVERY_S
            left = (now - started) * (total - done) / (done - first)
            span = f"{max(left, 1):.0f} s" if left < 100 else f"{left / 60:.0f} min"
            log.info("%s: %.0f%%, about %s left", label, 100 * done / total, span)

    log.info("%s...", label)
    yield advance
