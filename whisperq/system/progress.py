"""Output and progress on a terminal, where a control character in users' text could rewrite the screen."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed


def _made_harmless(record: logging.LogRecord) -> bool:
    record.msg, record.args = harmless(record.getMessage()), ()
    return True


log = logging.getLogger("whisperq")
log.addFilter(_made_harmless)

_LOG_EVERY_S = 15
_Advance = Callable[[float], None]
_Show = Callable[[str, float, float | None], None]  # (label, share that is done, seconds left if that is known)
_whole: list[_Show] = []  # the bar of a job that has one for all its parts


@contextmanager
def whole_job(label: str, expected_s: float) -> Iterator[None]:
    """One bar in place of its parts'. It moves with the clock, unless a part's own pace says that more is left."""
    started = time.monotonic()

    def show_part(part: str, _share: float, part_left: float | None) -> None:
        spent = time.monotonic() - started
        left = max(expected_s - spent, part_left or 0)
        show(part, spent / (spent + left) if left else 0.99, left or None)

    with _bar(label) as show:
        _whole.append(show_part)
        try:
            yield
        finally:
            _whole.pop()


@contextmanager
def progress(label: str, total: float) -> Iterator[_Advance]:
    """Yields a function that adds to the work done. Draws a bar on a terminal, and writes lines elsewhere."""
    done = first = started = 0.0

    def advance(amount: float) -> None:
        nonlocal done, first, started
        if not started:  # the pace is taken from here on, since the first step also pays for the set-up
            first, started = amount, time.monotonic()
        done += amount
        left = (time.monotonic() - started) * (total - done) / (done - first) if first < done < total else None
        show(label, done / (total or 1), left)

    with nullcontext(_whole[-1]) if _whole else _bar(label) as show:
        show(label, 0, None)
        yield advance


@contextmanager
def _bar(title: str) -> Iterator[_Show]:
    def about(left: float | None) -> str:
        return "" if left is None else f"about {f'{max(1, left):.0f} s' if left < 100 else f'{left / 60:.0f} min'} left"

    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        columns: list[Any] = [*Progress.get_default_columns()[:-1], "{task.fields[left]}"]
        # No refresh thread: it would wake up inside timed runs.
        plain: dict[str, Any] = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
        with Progress(*columns, console=Console(file=sys.stderr), **plain) as bar:
            task = bar.add_task(escape(harmless(title)), total=1, left="")
            yield lambda label, share, left: bar.update(
                task, completed=share, description=escape(harmless(label)), left=about(left), refresh=True
            )
            bar.update(task, completed=1, left="")
        return

    next_line = time.monotonic() + _LOG_EVERY_S / 3

    def write(label: str, share: float, left: float | None) -> None:
        nonlocal next_line
        if left is not None and time.monotonic() >= next_line:
            next_line = time.monotonic() + _LOG_EVERY_S
            log.info("%s: %.0f%%, %s", label, 100 * share, about(left))

    log.info("%s...", title)
    yield write


def harmless(text: str) -> str:
    """The escapes are JSON's, so JSON keeps its meaning."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str, end: str = "\n") -> None:
    print(harmless(text), end=end, flush=True)
