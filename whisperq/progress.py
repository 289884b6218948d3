"""Progress with a time estimate, on standard error. It shows when the `whisperq` logger is at INFO."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("whisperq")

_LOG_EVERY_S = 15


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that adds to the work done. Draws a bar on a terminal, and writes lines elsewhere."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        # No refresh thread: it would wake up inside timed runs.
        console = Console(file=sys.stderr)
        with Progress(
            console=console,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            speed_estimate_period=3600,
        ) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.update(task, advance=amount, refresh=True)
            bar.update(task, completed=total)
        return

    started = time.monotonic()
    next_line = started + _LOG_EVERY_S / 3
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, next_line
        done += amount
        now = time.monotonic()
        if now >= next_line and 0 < done < total:
            next_line = now + _LOG_EVERY_S
            log.info(
                "%s: %.0f%%, about %s left", label, 100 * done / total, _span((now - started) * (total / done - 1))
            )

    log.info("%s...", label)
    yield advance


def _span(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
