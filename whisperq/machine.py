"""What this computer has."""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def cpu_features() -> list[str]:
    """The instruction sets that decide which kernels run. Linux only."""
    notable = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm", "sve")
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
    with suppress(OSError, ValueError):  # "max" means no quota
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, max(1, int(quota) // int(period)))
    return count


def gpu_name() -> str | None:
    """The first visible CUDA card, if there is one."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_available():
        return str(torch.cuda.get_device_name())
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        names = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.strip()
        return names.splitlines()[0] if names else None
    return None


def peak_memory_bytes() -> int | None:
    """The most resident memory that this process has held."""
    # Linux's ru_maxrss starts from the parent's peak, so a worker would inherit the cost of quantizing.
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def package_versions(*names: str) -> dict[str, str]:
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for name in ("whisperq", *names):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def torch_device() -> str:
    """Where torch does untimed work."""
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
