"""What the hardware can do at best."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from whisperq.errors import InputError, did_you_mean
from whisperq.system.gpu import check_torch_device, gpu_name
from whisperq.system.machine import cpu_name, default_threads

THIS_MACHINE = "this"
GPU_BATCH_SIZES = (1, 32)


@dataclass(frozen=True)
class Hardware:
    name: str
    float_ops: float  # a second: float16 on a GPU, float32 on a CPU
    int8_ops: float
    fp8_ops: float | None
    bandwidth: float  # bytes a second
    memory_bytes: float | None = None
    cpu: bool = False
    measured: bool = False  # here and now, and not taken from a data sheet
    price_per_hour: float | None = None


def _gpu(name: str, gigabytes: int, float16: int, int8: int, fp8: int | None, bandwidth: int) -> Hardware:
    return Hardware(name, float16 * 1e12, int8 * 1e12, fp8 and fp8 * 1e12, bandwidth * 1e9, gigabytes * 1e9)


# Dense tensor-core rates (TOP/s) and GB/s. Headline figures for the newer cards assume sparsity, and are twice these.
GPUS = {
    "a100": _gpu("A100 80 GB SXM", 80, 312, 624, None, 2039),
    "a100-pcie": _gpu("A100 80 GB PCIe", 80, 312, 624, None, 1935),
    "a100-40gb": _gpu("A100 40 GB", 40, 312, 624, None, 1555),
    "h100": _gpu("H100 SXM", 80, 989, 1979, 1979, 3350),
    "h100-pcie": _gpu("H100 PCIe", 80, 756, 1513, 1513, 2000),
    "h200": _gpu("H200 SXM", 141, 989, 1979, 1979, 4800),
    "l4": _gpu("L4", 24, 121, 242, 242, 300),
    "t4": _gpu("T4", 16, 65, 130, None, 320),
}


def known_gpu(driver_name: str) -> Hardware | None:
    """From a name such as `NVIDIA A100-SXM4-40GB`."""
    words = driver_name.lower().replace("-", " ").split()
    if "mig" in words or "nvl" in words:  # a slice of a card, or a variant that the table lacks
        return None
    matching = [key for key in GPUS if set(key.split("-")) <= set(words)]
    return GPUS[max(matching, key=lambda key: ("40gb" in key, len(key)))] if matching else None


def hardware_of(device: str, threads: int) -> Hardware | None:
    """The device that a variant ran on, where its limits are known or cheap to measure."""
    if device == "cpu":
        return measure_cpu(threads)
    return known_gpu(gpu_name(device) or "") if device.startswith("cuda") else None


@cache
def measure_cpu(threads: int) -> Hardware:
    from whisperq.runtimes.onnx.limits import measuring_limits

    with measuring_limits(threads) as measure:
        int8, floats, bandwidth = map(max, measure(), measure())
    return Hardware(f"{cpu_name()}, {threads} thread(s)", floats, int8, None, bandwidth, cpu=True, measured=True)


def measure_gpu() -> Hardware:
    import torch

    about = torch.cuda.get_device_properties(0)
    rates = measure_rates("cuda", side=8192, has_fp8=(about.major, about.minor) >= (8, 9))
    return Hardware(about.name, *rates, about.total_memory, measured=True)


def measure_rates(device: str, side: int, has_fp8: bool) -> tuple[float, float, float | None, float]:
    """(float16, int8 and FP8 operations, bytes read) a second. Each has a kernel of its own, and so its own rate."""
    import torch

    def rate(amount: float, work: Callable[[], object]) -> float:
        times, synchronize = [], torch.get_device_module(device).synchronize
        for _ in range(10):
            synchronize()
            started = time.perf_counter()
            work()
            synchronize()
            times.append(time.perf_counter() - started)
        return amount / min(times)

    floats, ops = torch.randn(side, side, device=device, dtype=torch.float16), 2 * side**3
    integers, stream = (10 * floats).to(torch.int8), torch.ones(4 * side**2, device=device)
    float_ops = rate(ops, lambda: floats @ floats.t())
    int8_ops = rate(ops, lambda: torch._int_mm(integers, integers.t()))
    fp8_ops = None
    if has_fp8:
        fp8, one = floats.to(torch.float8_e4m3fn), torch.ones((), device=device)
        fp8_ops = rate(ops, lambda: torch._scaled_mm(fp8, fp8.t(), one, one, out_dtype=torch.half, use_fast_accum=True))
    return float_ops, int8_ops, fp8_ops, rate(stream.nbytes, stream.sum)


def find_hardware(gpu: str, threads: int | None) -> Hardware:
    names, gpu = [*GPUS, THIS_MACHINE, "cpu"], gpu.lower()
    if gpu not in names:
        raise InputError(
            f"There are no figures for '{gpu}'.{did_you_mean(gpu, names)} Choose from: {', '.join(names)}."
        )
    if gpu in GPUS:
        return GPUS[gpu]
    if gpu == "cpu" or gpu_name() is None:
        return measure_cpu(threads or default_threads())
    check_torch_device("cuda")
    return measure_gpu()
