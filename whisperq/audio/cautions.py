"""Warnings about audio that can be used. Each is given once, and those of a large folder are counted."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from whisperq.system.progress import log

_REMEMBERED = 100_000  # outside a job, where a process may live for months


class Kind(Enum):
    """(what several recordings have in common, how many of them a job names)"""

    CUT_SHORT = "are cut short", 10
    DAMAGED = "are damaged", 10
    LEVEL = "have samples far outside the usual range, which were scaled", 3
    CHANNELS = "have channels that differ, which were mixed (--channel N picks one)", 3
    TRACKS = "have several audio tracks, of which the main one is heard (--track N picks another)", 3


class Caution(NamedTuple):
    kind: Kind
    text: str  # it follows the recording's name

    def about(self, name: object) -> str:
        return f"{name} {self.text}"


_told: set[tuple[Kind, Hashable]] = set()
_jobs: list[Counter[Kind]] = []


def warn(cautions: Iterable[Caution], name: object, file: Path | None = None) -> None:
    """Once for a `file`, however often it is decoded."""
    for caution in cautions:
        if file:
            if (key := (caution.kind, version_of(file))) in _told:
                continue
            if len(_told) > _REMEMBERED and not _jobs:
                _told.clear()
            _told.add(key)
        if _jobs:
            _jobs[0][caution.kind] += 1
        if not _jobs or _jobs[0][caution.kind] <= caution.kind.value[1]:
            log.warning("%s", caution.about(name))


@contextmanager
def counting_warnings() -> Iterator[None]:
    """Around a job on many recordings: a few of each kind are named, and the rest are counted at the end."""
    if _jobs:
        yield
        return
    _told.clear()
    _jobs.append(counts := Counter[Kind]())
    try:
        yield
    finally:
        _jobs.clear()
    for kind, count in counts.items():
        shared, named = kind.value
        if count > named:
            log.warning("%s recordings in all %s. `whisperq inspect --format json` names each.", f"{count:,}", shared)


def version_of(file: Path) -> Hashable:
    """Equal for two names of one file, until it is written again."""
    with suppress(OSError):
        found = file.stat()
        return os.path.realpath(file), found.st_size, found.st_mtime_ns
    return file
