"""What this computer has."""

import os
import platform
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from whisperq.errors import InputError
from whisperq.system.cgroups import cpu_quota, memory_limit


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


def gpu_name(device: str = "cuda") -> str | None:
    """The CUDA card, if there is one. This does not load torch."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_available():
        index = int(device.partition(":")[2] or 0)
        return str(torch.cuda.get_device_name(index)) if index < torch.cuda.device_count() else None
    return _ask_driver(device, lambda nvml, card: nvml.nvmlDeviceGetName(card))


def gpu_memory(device: str) -> Any:
    """With `free` and `total` in bytes, or None."""
    return _ask_driver(device, lambda nvml, card: nvml.nvmlDeviceGetMemoryInfo(card))


def _ask_driver(device: str, question: Callable[[Any, Any], Any]) -> Any:
    if (card := visible_card(device)) is None:
        return None
    import pynvml as nvml

    with suppress(nvml.NVMLError):  # no driver, or no such card
        nvml.nvmlInit()
        found = nvml.nvmlDeviceGetHandleByIndex(int(card)) if card.isdecimal() else nvml.nvmlDeviceGetHandleByUUID(card)
        return question(nvml, found)
    return None


def visible_card(device: str) -> str | None:
    """What the driver calls `cuda:N`, given CUDA_VISIBLE_DEVICES."""
    index, visible = int(device.partition(":")[2] or 0), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(index)
    cards = [card.strip() for card in visible.split(",") if card.strip() not in ("", "-1")]
    return cards[index] if index < len(cards) else None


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


def torch_device(asked: str | None = None) -> str:
    """Where torch does untimed work: on the card that was asked for, or the first, if this torch can use one."""
    import torch

    device = asked or "cuda"
    return device if device.startswith("cuda") and torch.cuda.is_available() else "cpu"


def check_torch_device(device: str) -> None:
    import torch

    check_device_name(device)
    if device != "cpu" and not (torch.backends.mps.is_available() if device == "mps" else torch.cuda.is_available()):
        raise InputError(
            f"This build of torch cannot use --device {device}. Install one that can, or pass --device cpu."
        )


def check_device_name(device: str | None) -> None:
    if device is not None and not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"There is no device '{device}'. Use cpu, cuda, cuda:N or mps.")


def check_card(device: str) -> None:
    check_device_name(device)
    if device.startswith("cuda") and gpu_name(device) is None:
        raise InputError(f"--device {device} needs a CUDA GPU, and no such card is visible here. Pass --device cpu.")
