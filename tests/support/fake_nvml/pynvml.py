"""As much of the GPU's driver as whisperq asks, with one card."""

import os
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetHandleByIndex(index):
    if index:
        raise NVMLError
    return os.environ["FAKE_CARD"]


def nvmlDeviceGetName(card):
    return card


def nvmlDeviceGetMemoryInfo(card):
    return SimpleNamespace(free=80_000 << 20, total=81_920 << 20)


def nvmlDeviceGetCudaComputeCapability(card):
    return tuple(map(int, os.environ["FAKE_CAPABILITY"].split(".")))


def nvmlSystemGetDriverVersion():
    return os.environ["FAKE_DRIVER"]
