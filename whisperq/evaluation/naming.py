"""How a user writes a variant, and what its row is called."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from whisperq.checkpoint import FLOAT
from whisperq.errors import InputError, did_you_mean
from whisperq.options import PathLike
from whisperq.runtimes import Endpoint, Variant, find_model
from whisperq.runtimes.placing import load_time_schemes

_LOCAL_OPTIONS = ("runtime", "quantization")
_SERVER_OPTIONS = ("served-model",)


def parse_variant(written: PathLike, base_model: PathLike | None = None) -> Variant:
    """`[NAME=]MODEL[,runtime=R][,quantization=fp8]`, or `[NAME=]URL[,served-model=M]`"""
    if not isinstance(written, str) or Path(written).is_dir():  # a folder's name may hold either sign
        return Variant(find_model(written, base_model))
    label, (model, *pairs) = "", re.split(r",(?=[\w-]+=)", written)
    if not Path(model).is_dir() and (named := re.fullmatch(r"([^=/\\]+)=(.+)", model)):
        label, model = named.groups()
    served = model.lower().startswith(("http://", "https://"))
    allowed = _SERVER_OPTIONS if served else _LOCAL_OPTIONS
    options = dict(pair.split("=", 1) for pair in pairs)
    for key in options:
        if key not in allowed:
            raise InputError(
                f"{'A server' if served else 'A local model'} has no setting '{key}'.{did_you_mean(key, allowed)} "
                f"It may set: {', '.join(allowed)}."
            )
    found = Endpoint.parse(model, options.get("served-model")) if served else find_model(model, base_model)
    return Variant(found, options.get("runtime", ""), quantization=options.get("quantization") or None, label=label)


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
    return Path(model.name if model.revision else os.path.abspath(model.name)).name  # noqa: PTH100 (links keep their names)
