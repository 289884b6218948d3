"""Choosing where a variant runs, and refusing what its runtime does not declare."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from whisperq.checkpoint import Scheme, Shape
from whisperq.errors import InputError, missing_extra
from whisperq.options import Placement
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.stored import as_flags, with_stored
from whisperq.runtimes.table import EXPORTERS, RUNTIMES, SERVER, runtime_named, those_that
from whisperq.runtimes.variant import Variant
from whisperq.system.gpu import check_card, check_device_name, default_device, gpu_name
from whisperq.system.machine import default_threads
from whisperq.system.progress import log


def place(variant: Variant, placement: Placement, timed: bool = False) -> Variant:
    """Fills in what the model stores, then the runtime, the device, the threads and the techniques' defaults.

    Techniques that are off are dropped.
    """
    filled = with_stored(variant)
    stored = [each for each in filled.techniques if each not in variant.techniques]
    taken = {each.name: each.setting for each in stored}
    try:
        placed = _place(filled, placement, timed)
    except InputError as error:
        blamed = {each.name: each.off for each in stored if as_flags({each.name: True}) in str(error)}
        if not blamed:
            raise
        cause = f"{variant.model.name} stores {as_flags({name: taken[name] for name in blamed})}"
        raise InputError(f"{error} {cause}, which {as_flags(blamed)} turns off.") from error
    if taken and not timed:
        log.info("%s runs with its stored %s.", variant.model.name, as_flags(taken))
    return placed


def _place(variant: Variant, placement: Placement, timed: bool) -> Variant:
    techniques = [technique for technique in variant.techniques if technique.setting]
    variant = replace(variant, threads=placement.threads or default_threads(), techniques=())
    if variant.served:
        if techniques:
            raise InputError(f"A server {techniques[0].lacking}. Drop --{techniques[0].name.replace('_', '-')}.")
        return replace(variant, runtime=SERVER.name, device=SERVER.devices[0])
    runtime = choose_runtime(variant, placement)
    # Another environment has a torch of its own.
    if not placement.device and "cuda" in runtime.devices and not (placement.runtime_python and runtime.takes_python):
        runtime = choose_runtime(variant, placement := replace(placement, device=default_device(timed)))
    _check_runs(runtime, variant)
    if lacked := next((technique for technique in techniques if not runtime.supports(technique)), None):
        able, flag = those_that(lambda other: other.supports(lacked)), lacked.name.replace("_", "-")
        raise InputError(f"The {runtime.name} runtime {lacked.lacking}. Drop --{flag}, or pass --runtime {able}.")
    # Not resolved: an environment's python is a link, and only its own path finds that environment.
    python = os.fspath(placement.runtime_python) if placement.runtime_python else None
    python = str(Path(python).expanduser().absolute()) if python and os.sep in python else python
    device = _device(runtime, placement.device, timed)
    variant = replace(variant, runtime=runtime.name, device=device, runtime_python=python, techniques=tuple(techniques))
    variant = replace(variant, techniques=tuple(technique.placed(variant) for technique in techniques))
    runtime.check(variant)
    return variant


def choose_runtime(variant: Variant, placement: Placement) -> Runtime:
    check_device_name(placement.device)
    if name := variant.runtime or variant.checkpoint.export_target or variant.checkpoint.record.stored.runtime:
        return runtime_named(name)
    if placement.runtime_python:
        return next(runtime for runtime in RUNTIMES.values() if runtime.takes_python)
    kind = (placement.device or ("cuda" if gpu_name() else "cpu")).partition(":")[0]
    return [runtime for runtime in RUNTIMES.values() if kind in runtime.default_on and runtime.is_installed()][-1]


def check_holds(runtime: Runtime, name: str, schemes: Mapping[str, Scheme], shape: Shape) -> None:
    if not runtime.holds(schemes, shape):
        able = those_that(lambda other: other.name in EXPORTERS and other.holds(schemes, shape))
        raise InputError(f"{runtime.name} cannot hold {name}: it takes {runtime.weights}. Use {able}.")


def _check_runs(runtime: Runtime, variant: Variant) -> None:
    model, target = variant.checkpoint, variant.checkpoint.export_target
    if target not in (None, runtime.name):
        raise InputError(
            f"{model.name} is an export for {target}, which {runtime.name} cannot run. "
            f"Pass --runtime {target}, or give the checkpoint that it came from."
        )
    if not target:
        schemes = model.weights.schemes
        check_holds(runtime, f"{model.name} ({model.scheme})", schemes, model.shape)
        if obstacle := runtime.obstacle(model):
            holding = [name for name, other in EXPORTERS.items() if other.holds(schemes, model.shape)]
            able = " or ".join(name for name in holding if not EXPORTERS[name].obstacle(model))
            raise InputError(f"{runtime.name} cannot hold {model.name}: {obstacle}. Use {able}.")
    if not (runtime.takes_python or runtime.is_installed()):
        raise missing_extra(runtime.name, f"The {runtime.name} runtime", runtime.extra_module)
    if variant.quantization not in (None, "", *runtime.load_time_schemes):
        ways = (f"MODEL,runtime={name},quantization={scheme}" for name, scheme in load_time_schemes())
        raise InputError(
            f"The {runtime.name} runtime has no such quantization at load time. Write {' or '.join(ways)}."
        )


def load_time_schemes() -> list[tuple[str, str]]:
    """(runtime, scheme)"""
    return [(name, scheme) for name, runtime in RUNTIMES.items() for scheme in runtime.load_time_schemes]


def _device(runtime: Runtime, device: str | None, timed: bool) -> str:
    if device is None:
        gpu = gpu_name() if timed or "cuda" in runtime.devices else None
        if gpu and "cuda" not in runtime.devices:
            able = those_that(lambda other: "cuda" in other.default_on)
            raise InputError(
                f"This machine has a GPU ({gpu}), but the {runtime.name} runtime would time its CPU. "
                f"Pass --device cpu to do that, or --runtime {able} for the GPU."
            )
        return "cuda" if gpu else "cpu"
    check_card(device)
    if (kind := device.partition(":")[0]) not in runtime.devices:
        able = those_that(lambda other: kind in other.devices)
        raise InputError(f"The {runtime.name} runtime cannot use {kind}. Pass --device cpu, or --runtime {able}.")
    return device
