"""How a user writes a variant, and what its row is called."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from whisperq.checkpoint import FLOAT, Checkpoint
from whisperq.errors import InputError, did_you_mean
from whisperq.options import PathLike
from whisperq.runtimes import Endpoint, Variant, find_model
from whisperq.runtimes.placing import load_time_schemes

LOCAL_SETTINGS = ("runtime", "quantization")
SERVER_SETTINGS = ("served-model", "key-env")


def parse_variant(written: PathLike, base_model: PathLike | None = None) -> Variant:
    """`[NAME=]MODEL[,runtime=R][,quantization=fp8]`, or `[NAME=]URL[,served-model=M][,key-env=NAME]`"""
    label = ""
    if isinstance(written, str):
        model = _parts(written)[0]
        if not _exists(model) and (named := re.fullmatch(r"([^=/\\]+)=.+", model)):
            label, written = named[1], written.partition("=")[2]
    return replace(_unlabelled(*split_settings(written), base_model), label=label)


def _unlabelled(model: PathLike, settings: dict[str, str], base_model: PathLike | None) -> Variant:
    if is_url(model):
        check_settings("A server", settings, SERVER_SETTINGS)
        return Variant(Endpoint.parse(str(model), settings.get("served-model"), settings.get("key-env")))
    check_settings("A local model", settings, LOCAL_SETTINGS)
    runtime, quantization = settings.get("runtime", ""), settings.get("quantization") or None
    return Variant(find_model(model, base_model), runtime, quantization=quantization)


def split_settings(written: PathLike) -> tuple[PathLike, dict[str, str]]:
    """(the model, its `,key=value` settings)"""
    if not isinstance(written, str):
        return written, {}
    (model, *pairs), settings = _parts(written), dict[str, str]()
    for key, _, value in (pair.partition("=") for pair in pairs):
        if settings.setdefault(key, value) != value:
            raise InputError(f"The setting '{key}' is given twice. Keep one.")
    return model, settings


def _parts(written: str) -> list[str]:
    """A path may hold what looks like a setting, so the longest one that exists wins."""
    parts = re.split(r",(?=[\w-]+=)", written)
    count = next((count for count in range(len(parts), 1, -1) if _exists(",".join(parts[:count]))), 1)
    return [",".join(parts[:count]), *parts[count:]]


def _exists(model: str) -> bool:
    # pathlib would raise for a long URL, and for the home of a user who does not exist.
    return os.path.exists(os.path.expanduser(model))  # noqa: PTH110, PTH111


def is_url(model: PathLike) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def check_settings(kind: str, given: Collection[str], allowed: Collection[str]) -> None:
    for key in given:
        if key not in allowed:
            hint = did_you_mean(key, allowed)
            raise InputError(f"{kind} has no setting '{key}'.{hint} It may set: {', '.join(allowed)}.")


def labelled(variants: Sequence[Variant]) -> list[Variant]:
    """Those with no label get their model's name, numbered where that is taken. A float baseline is `float`."""
    given = [variant.label for variant in variants if variant.label]
    if len(set(given)) < len(given):
        raise InputError(f"Two variants have the same name, among {', '.join(given)}. Give each its own.")
    labels: list[str] = []
    for variant in variants:
        label = stem = variant.label or (FLOAT if not labels and variant.scheme == FLOAT else _own_name(variant))
        copy = 1
        while not variant.label and label in (*labels, *given):
            copy += 1
            label = f"{stem}-{copy}"
        labels.append(label)
    return [replace(variant, label=label) for variant, label in zip(variants, labels, strict=True)]


def _own_name(variant: Variant) -> str:
    model = variant.model
    if isinstance(model, Endpoint):
        return (model.served_model or urlsplit(model.url).netloc).rpartition("/")[2]
    if variant.quantization:
        able = (name for name, scheme in load_time_schemes() if scheme == variant.quantization)
        return f"{variant.runtime or next(able, '')}-{variant.quantization}"
    on_the_hub = isinstance(model, Checkpoint) and model.revision
    return Path(model.name if on_the_hub else os.path.abspath(model.name)).name  # noqa: PTH100 (links keep their names)
