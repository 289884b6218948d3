"""What Linux's control groups leave, in version 1 or 2: the least of this process's group and those above it."""

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def cpu_quota() -> float:
    """In cores."""
    found = [*_numbers("cpu", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in found if quota > 0), default=inf)


def memory_limit() -> float:
    """In bytes."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    return min((limit for name in names for [limit] in _numbers("memory", name)), default=inf)


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    for folder in _folders(controller):
        with suppress(OSError, ValueError):  # "max" means no limit
            yield [int(word) for name in names for word in (folder / name).read_text().split()]


def _folders(controller: str) -> Iterator[Path]:
    with suppress(OSError):
        groups = [line.split(":", 2)[1:] for line in (_ROOT / "proc/self/cgroup").read_text().splitlines()]
        for mount in (_ROOT / "proc/self/mountinfo").read_text(errors="replace").splitlines():
            _, _, _, top, place, *_, kind, _, options = mount.split(" ")
            wanted = "" if kind == "cgroup2" else controller
            if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
                for own in (PurePosixPath(path) for names, path in groups if wanted in names.split(",")):
                    # A container has its own group mounted as the top.
                    below = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
                    yield from (_ROOT / place.lstrip("/") / part for part in (below, *below.parents))
