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
_Advance = Callable[[float], None]
_whole: list[Callable[[float, str], None]] = []  # the bar of a job that has one for all its parts


@contextmanager
def whole_job(label: str, expected_s: float) -> Iterator[None]:
    """One bar in place of its parts'. It moves by the seconds that each part is `worth`."""
    with _bar(label, expected_s, from_the_start=True) as advance:
        _whole.append(advance)
        try:
            yield
        finally:
            _whole.pop()


@contextmanager
def progress(label: str, total: float, worth: float = 0) -> Iterator[_Advance]:
    """Yields a function that adds to the work done. Draws a bar on a terminal, and writes lines elsewhere."""
    if _whole:
        _whole[-1](0, label)
        yield lambda amount: _whole[-1](worth * amount / total, label)
    else:
        with _bar(label, total) as advance:
            yield lambda amount: advance(amount, label)


@contextmanager
def _bar(title: str, total: float, from_the_start: bool = False) -> Iterator[Callable[[float, str], None]]:
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        # No refresh thread: it would wake up inside timed runs.
        plain: dict[str, Any] = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
        with Progress(console=Console(file=sys.stderr), speed_estimate_period=3600, **plain) as bar:
            task = bar.add_task(escape(harmless(title)), total=total)
            yield lambda amount, label: bar.update(
                task, advance=amount, description=escape(harmless(label)), refresh=True
            )
            bar.update(task, completed=total)
        return

    done = first = 0.0
    started = time.monotonic()
    next_line = started + _LOG_EVERY_S

    def advance(amount: float, label: str) -> None:
        nonlocal done, first, started, next_line
        now = time.monotonic()
        if not (
            done or from_the_start
        ):  # the rate is taken from here on, since the first step also pays for the set-up
            first, started, next_line = amount, now, now + _LOG_EVERY_S / 3
        done += amount
        if now >= next_line and (from_the_start or first < done < total):
            next_line = now + _LOG_EVERY_S
            if done >= total:
                log.info("%s: longer than expected.", label)
                return
            # A whole job's total is in seconds, and is trusted until a fair part of it is done.
            rate = 1 if from_the_start and done < total / 2 else (now - started) / (done - first)
            left = max(1, rate * (total - done) if rate != 1 else total - max(done, now - started))
            span = f"{left:.0f} s" if left < 100 else f"{left / 60:.0f} min"
            log.info("%s: %.0f%%, about %s left", label, 100 * done / total, span)

    log.info("%s...", title)
    yield advance
