"""Errors whose message is the whole story: the cause and the way out."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class WhisperqError(Exception):
    """The job failed."""

    exit_status = 1


class InputError(WhisperqError, ValueError):
    """The arguments or the files that they name cannot be used."""

    exit_status = 2


class BrokenCheckpointError(WhisperqError):
    """A recipe gave a model that does not work, so it was not kept. Other recipes may still do."""


def unloadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} cannot be loaded ({cause}). Export it again.")


def missing_extra(extra: str, purpose: str, package: str | None) -> InputError:
    way_out = f"Install whisperq's '{extra}' extra: in a clone, pip install '.[{extra}]'."
    return InputError(f"{purpose} needs the package '{package}'. {way_out}")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the imports of an optional feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose, error.name) from error


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with a leading space, or nothing when no choice is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def first_line(error: BaseException) -> str:
    """Another library's message, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:300] if lines else type(error).__name__


def check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not value > 0:
            raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")


def check_at_most(most: int, **options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value > most:
            raise InputError(f"--{name.replace('_', '-')} must be at most {most:,}, not {value}.")


def check_not_negative(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 <= value < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} must be 0 or more, not {value}.")


class Shortage(InputError):
    """An input could not be read for want of memory, threads or open files. It may well be sound."""


def is_shortage(error: BaseException) -> bool:
    scarce = errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOSPC
    words = (
        "can't start new thread|bad_alloc|(?:to|can't) allocate|out of memory"  # of Python, ONNX Runtime and PyTorch
    )
    by_words = not isinstance(error, InputError) and re.search(words, str(error), re.IGNORECASE)
    return isinstance(error, MemoryError | Shortage) or getattr(error, "errno", None) in scarce or bool(by_words)
