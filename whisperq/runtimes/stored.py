"""The settings that a folder stores. They apply wherever its user has not said otherwise."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.checkpoint import RECORD, Checkpoint
from whisperq.errors import InputError
from whisperq.options import typed_as
from whisperq.runtimes.variant import Technique, Variant
from whisperq.system.progress import log


def with_stored(variant: Variant) -> Variant:
    """Only the techniques that the variant carries, on or off, are filled in. So one with none is the bare model."""
    if variant.opaque:
        return variant
    stored = variant.checkpoint.record.stored
    techniques = tuple(_filled(technique, variant.checkpoint) for technique in variant.techniques)
    if variant.quantization is None and variant.runtime in ("", stored.runtime):
        variant = replace(variant, quantization=stored.quantization)
    return replace(variant, techniques=techniques)


def _filled(technique: Technique, model: Checkpoint) -> Technique:
    """A technique that the user has turned on or off takes nothing."""
    stored = model.record.stored.techniques
    if getattr(technique, technique.name) is not None or technique.name not in stored:
        return technique
    if technique.name == "fold" and model.export_target and model.record.sinks is None:
        log.info("%s lists no attention sinks, so it runs without its stored --fold.", model.name)
        return technique
    values = {}
    for option in (each for each in technique.options() if each.name in stored):
        value = stored[option.name]
        if type(value) is not typed_as(option) or (isinstance(value, str) and not _is_inside(value, model.folder)):
            raise InputError(
                f"{model.folder / RECORD} stores {value!r} for {option.name}, which is not there or cannot be used. "
                "Copy the whole folder again."
            )
        values[option.name] = str(model.folder / value) if isinstance(value, str) else value
    return replace(technique, **values)


def _is_inside(name: str, folder: Path) -> bool:
    return name.isidentifier() and (folder / name).is_dir()


def as_flags(options: Mapping[str, Any]) -> str:
    """For a message."""
    words = []
    for name, value in options.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return shlex.join(words)
