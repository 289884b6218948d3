"""Choosing where and how a variant runs, with what its folder stores, and refusing what its runtime lacks."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.checkpoint import RECORD, Scheme, Shape
from whisperq.decoding import DEFAULT_FOLD
from whisperq.decoding.speculative import Pairing
from whisperq.decoding.techniques import TECHNIQUES, Techniques, just
from whisperq.errors import InputError, missing_extra
from whisperq.options import Placement, typed_as
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.loading import find_model
from whisperq.runtimes.table import EXPORTERS, RUNTIMES, SERVER, runtime_named, those_that
from whisperq.runtimes.variant import Variant
from whisperq.system.gpu import check_card, check_device_name, default_device, gpu_name
from whisperq.system.machine import default_threads
from whisperq.system.progress import log


def place(variant: Variant, placement: Placement, timed: bool = False) -> Variant:
    """Fills in what the model stores, then the runtime, the device, the threads and the techniques' defaults."""
    filled = with_stored(variant)
    taken = {name: setting for name, setting in filled.settings.items() if name not in variant.settings}
    try:
        placed = _place(filled, placement, timed)
    except InputError as error:
        blamed = {name: TECHNIQUES[name].off for name in taken if as_flags({name: True}) in str(error)}
        if not blamed:
            raise
        cause = f"{variant.model.name} stores {as_flags({name: taken[name] for name in blamed})}"
        raise InputError(f"{error} {cause}, which {as_flags(blamed)} turns off.") from error
    if taken and not timed:
        log.info("%s runs with its stored %s.", variant.model.name, as_flags(taken))
    return placed


def _place(variant: Variant, placement: Placement, timed: bool) -> Variant:
    variant = replace(variant.with_only(variant.settings), threads=placement.threads or default_threads())
    if variant.served:
        if lacked := next(iter(variant.settings), None):
            raise InputError(f"A server {TECHNIQUES[lacked].lacking}. Drop {as_flags({lacked: True})}.")
        return replace(variant, runtime=SERVER.name, device=SERVER.devices[0])
    runtime = choose_runtime(variant, placement)
    # Another environment has a torch of its own.
    if not placement.device and "cuda" in runtime.devices and not (placement.runtime_python and runtime.takes_python):
        runtime = choose_runtime(variant, placement := replace(placement, device=default_device(timed)))
    _check_runs(runtime, variant)
    if lacked := next((name for name in variant.settings if not runtime.supports(name)), None):
        able, flag = those_that(lambda other: other.supports(lacked)), as_flags({lacked: True})
        raise InputError(
            f"The {runtime.name} runtime {TECHNIQUES[lacked].lacking}. Drop {flag}, or pass --runtime {able}."
        )
    # Not resolved: an environment's python is a link, and only its own path finds that environment.
    python = os.fspath(placement.runtime_python) if placement.runtime_python else None
    python = str(Path(python).expanduser().absolute()) if python and os.sep in python else python
    device = _device(runtime, placement.device, timed)
    variant = replace(variant, runtime=runtime.name, device=device, runtime_python=python)
    if variant.techniques.draft:
        variant = replace(variant, techniques=_with_draft_placed(variant, runtime))
    runtime.check(variant)
    return variant


def _with_draft_placed(variant: Variant, runtime: Runtime) -> Techniques:
    """The draft is folded by default, since that cannot change the text."""
    asked = variant.techniques
    if variant.beams > 1:
        raise InputError("A draft proposes one text, so it cannot serve a beam search. Drop --draft or --beam-size.")
    fold = DEFAULT_FOLD * runtime.supports("fold") if asked.draft_fold is None else asked.draft_fold
    draft = find_model(str(asked.draft))
    own = place(Variant(draft, runtime.name, techniques=just(fold=fold)), Placement(variant.device, variant.threads))
    Pairing.of(variant.checkpoint, draft)  # refuses a pair that cannot work
    runtime.prepare(own)
    return replace(asked, draft=draft.name, draft_fold=own.settings.get("fold"), draft_folder=str(draft.folder))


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


def with_stored(variant: Variant) -> Variant:
    """A technique that is turned on or off takes nothing."""
    if variant.opaque:
        return variant
    model, stored, values = variant.checkpoint, variant.checkpoint.record.stored, dict[str, Any]()
    for option in (each for each in Techniques.options() if each.name in stored.techniques):
        value, switch = stored.techniques[option.name], option.name.removesuffix("_fold")
        if getattr(variant.techniques, switch) is not None or switch not in stored.techniques:
            continue
        if switch == "fold" and model.export_target and model.record.sinks is None:
            log.info("%s lists no attention sinks, so it runs without its stored --fold.", model.name)
            continue
        if type(value) is not typed_as(option) or (isinstance(value, str) and not _is_inside(value, model.folder)):
            raise InputError(
                f"{model.folder / RECORD} stores {value!r} for {option.name}, which is not there or cannot be used. "
                "Copy the whole folder again."
            )
        values[option.name] = str(model.folder / value) if isinstance(value, str) else value
    if variant.quantization is None and variant.runtime in ("", stored.runtime):
        variant = replace(variant, quantization=stored.quantization)
    return replace(variant, techniques=replace(variant.techniques, **values))


def _is_inside(name: str, folder: Path) -> bool:
    return name.isidentifier() and (folder / name).is_dir()


def as_flags(options: Mapping[str, Any]) -> str:
    """For a message."""
    words = []
    for name, value in options.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return shlex.join(words)
