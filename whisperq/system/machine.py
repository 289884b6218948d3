"""What this computer has, and what Linux's control groups, of version 1 or 2, leave of it."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path, PurePosixPath

from whisperq.system.gpu import gpu_memory

_ROOT = Path("/")


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def cpu_features() -> list[str]:
    """The instruction sets that decide which kernels run. Linux only."""
    notable = "avx2 avx512f avx_vnni avx512_vnni avx512_bf16 amx_int8 asimddp i8mm bf16 sve".split()
    with suppress(OSError):
        words = set(Path("/proc/cpuinfo").read_text().split())
        return [name for name in notable if name in words]
    return []


def default_threads() -> int:
    """One thread for each physical core that this process may use, within its container's CPU quota."""
    count = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        count = len(allowed)
        with suppress(OSError):
            topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
            count = len({Path(topology.format(cpu)).read_text() for cpu in allowed})
    return max(1, int(min(count, cpu_quota())))


def free_memory_bytes(device: str) -> int | None:
    if device.startswith("cuda"):
        memory = gpu_memory(device)
        return memory.free if memory else None
    import psutil

    return int(min(psutil.virtual_memory().available, memory_limit()))


def peak_memory_bytes() -> int | None:
    """The most resident memory that this process has held."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's peak, so a worker would inherit the cost of quantizing.
    # psutil has no peak there.
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return None


def package_versions(*names: str) -> dict[str, str]:
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for name in ("whisperq", *names):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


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
