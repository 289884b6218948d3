"""Which CUDA cards there are, and whether torch can use them."""

import os
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from whisperq.errors import InputError
from whisperq.system.progress import log

_OLDEST_DRIVERS = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version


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


def gpu_capability(device: str) -> tuple[int, int] | None:
    found = _ask_driver(device, lambda nvml, card: nvml.nvmlDeviceGetCudaComputeCapability(card))
    return found and (found[0], found[1])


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


def torch_obstacle(device: str = "cuda") -> str | None:
    """Why torch cannot compute on a card that is there, and the way out. This loads torch."""
    lead = f"torch cannot use the {gpu_name(device) or 'GPU'}"
    if not find_spec("torch"):
        return f"{lead}, since it is not installed. Install a CUDA build of torch."
    import torch

    if not (cuda := torch.version.cuda):
        return f"{lead}: {torch.__version__} is a build for CPUs. Install a CUDA build of torch."
    with warnings.catch_warnings(action="ignore"):  # they say the same, at length
        if not torch.cuda.is_available():
            driver = _ask_driver(device, lambda nvml, _: nvml.nvmlSystemGetDriverVersion())
            oldest = _OLDEST_DRIVERS.get(cuda.partition(".")[0], 0)
            if driver and int(driver.partition(".")[0]) < oldest:
                return (
                    f"{lead}: its build for CUDA {cuda} needs driver {oldest} or later, and this one is {driver}. "
                    "Update the driver, or install a build of torch for an older CUDA."
                )
            return f"{lead}: CUDA {cuda} does not start. Check the driver, and that a container is given its libraries."
        major, minor = torch.cuda.get_device_capability(device)
    # Machine code runs on later cards of its own generation, and `compute_` code on any later card.
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if any(
        (int(big), int(small)) <= (major, minor) and (kind != "sm" or int(big) == major) for kind, big, small in built
    ):
        return None
    kinds = ", ".join(dict.fromkeys(f"sm{big}{small}" for _, big, small in built))
    return f"{lead}: its build has kernels for {kinds}. Install a build of torch for sm{major}{minor}."


def default_device(timed: bool) -> str:
    """The first card, if torch can use it. A job that times is refused rather than moved to other hardware."""
    if not gpu_name():
        return "cpu"
    if not (obstacle := torch_obstacle()):
        return "cuda"
    if timed:
        raise InputError(f"{obstacle} To time the CPU instead, pass --device cpu.")
    log.warning("Running on the CPU. %s", obstacle)
    return "cpu"


def check_torch_device(device: str) -> None:
    import torch

    check_card(device)
    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("This build of torch cannot use --device mps. Install one that can, or pass --device cpu.")
    if device.startswith("cuda") and (obstacle := torch_obstacle(device)):
        raise InputError(f"{obstacle} Or pass --device cpu.")


def check_device_name(device: str | None) -> None:
    if device is not None and not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"There is no device '{device}'. Use cpu, cuda, cuda:N or mps.")


def check_card(device: str) -> None:
    check_device_name(device)
    if device.startswith("cuda") and gpu_name(device) is None:
        raise InputError(f"--device {device} needs a CUDA GPU, and no such card is visible here. Pass --device cpu.")
