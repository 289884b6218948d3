"""How a user writes a variant, which rows an evaluation has, and which row each is judged against."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from whisperq.checkpoint import FLOAT, Checkpoint, Scheme, Shape
from whisperq.checkpoint.portable import plain_recipe
from whisperq.decoding import DEFAULT_FOLD
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.decoding.sinks import sinks_of
from whisperq.decoding.techniques import ON_TOP, TECHNIQUES
from whisperq.errors import InputError, did_you_mean
from whisperq.options import PathLike, Placement
from whisperq.runtimes import Endpoint, Runtime, Variant, find_model
from whisperq.runtimes.placing import check_holds, choose_runtime, load_time_schemes, place, with_stored
from whisperq.runtimes.table import runtime_named, runtime_of
from whisperq.system.progress import log

LOCAL_SETTINGS = ("runtime", "quantization")
SERVER_SETTINGS = ("served-model", "key-env")


def runtimes_named(names: str | Sequence[str] | None) -> list[Runtime]:
    listed = names.split(",") if isinstance(names, str) else names or ()
    return list(map(runtime_named, dict.fromkeys(name.strip() for name in listed)))


def check_some_holds(runtimes: Sequence[Runtime], name: str, schemes: Mapping[str, Scheme], shape: Shape) -> None:
    if runtimes and not any(runtime.holds(schemes, shape) for runtime in runtimes):
        check_holds(runtimes[0], name, schemes, shape)


def place_all(
    models: Sequence[Variant], runtimes: Sequence[Runtime], placement: Placement, suggest: bool = False
) -> list[Variant]:
    """With several runtimes, a checkpoint that names none goes into each that can hold it.

    A technique is left out where the runtime lacks it and another of them has it, unless it goes on top of every row.
    `suggest` adds `compare`'s own.
    """
    spread = [] if runtimes else list(models)
    for runtime in runtimes:
        first = runtime is runtimes[0]
        for index, (variant, named) in enumerate(zip(models, labelled(models), strict=True)):
            if variant.runtime or variant.served or (model := variant.checkpoint).export_target:
                spread += [variant] * first
                continue
            check_some_holds(runtimes, model.name, model.weights.schemes, model.shape)
            if not runtime.holds(model.weights.schemes, model.shape):
                log.info("%s has no row in %s, which cannot hold it.", named.label, runtime.name)
                continue
            label = variant.label if first else f"{named.label}-{runtime.name}"
            spread.append(replace(variant, runtime=runtime.name, label=label, candidate=first or index > 0))

    def suited(variant: Variant) -> Variant:
        own, asked = choose_runtime(variant, placement), variant.techniques
        defaults = {"fold": DEFAULT_FOLD, "merge": DEFAULT_MERGE} if suggest else {}
        added: dict[str, Any] = {
            name: value for name, value in defaults.items() if own.supports(name) and getattr(asked, name) is None
        }
        elsewhere = [
            name for name in TECHNIQUES if name not in ON_TOP and any(each.supports(name) for each in runtimes)
        ]
        kept = [name for name in TECHNIQUES if own.supports(name) or name not in elsewhere]
        return replace(variant, techniques=replace(asked, **added).only(kept), merges_unasked="merge" in added)

    # A scheme that is stored for load time is part of a row's name.
    spread = [replace(each, quantization=with_stored(each).quantization) for each in spread]
    return [place(each if each.served else suited(each), placement, timed=True) for each in labelled(spread)]


def plan_rows(models: Sequence[Variant], current: Variant | None = None) -> list[Variant]:
    """Each model with every subset of its techniques, and the float rows that those are judged against.

    The first model is the baseline, and the first row is that with no techniques. `current` comes last, as it is.
    The techniques that go on top are in every other row, and float with those alone takes plain float's place as
    a baseline, so that what they gain or cost is in no other verdict.
    """
    base, rows = models[0], dict[str, Variant]()
    if base.scheme not in (FLOAT, Endpoint.scheme):
        log.warning(
            "The baseline %s is itself quantized (%s). Every figure is relative to it.", base.model.name, base.scheme
        )

    def add(variant: Variant, against: str | None, candidate: bool) -> str:
        if variant.name not in rows:
            timed = runtime_of(variant).prepare(variant)
            if "fold" in variant.settings:
                sinks_of(variant.checkpoint)  # once, for all the workers
            rows[variant.name] = replace(variant, baseline=against, candidate=candidate, timed=timed)
        elif rows[variant.name].candidate != candidate:
            raise InputError(f"Two rows would be called '{variant.name}'. Give the variant another name: NAME=MODEL.")
        return variant.name

    def reference(variant: Variant) -> str:
        on_top = variant.techniques.only(ON_TOP)
        if base.served or not all(map(runtime_of(base).supports, on_top.settings)):
            return plain
        return add(replace(base, techniques=on_top), plain, candidate=False)

    def like_baseline(variant: Variant) -> str:
        if variant.runtime == base.runtime:
            return add(replace(base, techniques=variant.techniques), reference(variant), candidate=False)
        if base.served or base.checkpoint.export_target:
            raise InputError(
                f"A quantized row in {variant.runtime} needs the float model in that runtime too, which cannot run "
                f"{base.model.name}. Give the float checkpoint as the baseline."
            )
        label = f"{plain}-{variant.runtime}"
        in_float = replace(variant, model=base.model, quantization=None, label=label)
        return add(in_float, reference(variant), candidate=False)

    plain = add(base.with_only(()), None, candidate=False)
    subsets: list[list[str]] = [[]]
    for technique in (name for name in TECHNIQUES if name not in ON_TOP):
        subsets += [[*subset, technique] for subset in subsets]
    timed: list[Variant] = []  # the models whose kernels are real
    for subset, model in product(subsets, models):
        variant = model.with_only([*subset, *ON_TOP])
        if not set(subset) <= variant.settings.keys() or (subset and not any(model is each for each in timed)):
            continue
        if not _is_worth_trying(variant, timed):
            continue
        if model is base or not model.candidate:
            name = like_baseline(variant)
        else:  # no gain of a plain float row can be taken for quantization's
            direct = model.served or (model.scheme == FLOAT and not subset)
            name = add(variant, reference(variant) if direct else like_baseline(variant), candidate=True)
        if not subset and rows[name].timed:
            timed.append(model)
    if current:
        if current.name in rows:
            raise InputError(
                f"The row of --current is called '{current.name}'. Give the other another name: NAME=MODEL."
            )
        add(current, plain, candidate=False)
    return [replace(row, unpruned=_unpruned(row, list(rows.values()))) for row in rows.values()]


def _unpruned(variant: Variant, rows: Sequence[Variant]) -> str | None:
    def made(each: Variant) -> object:
        record = each.checkpoint.provenance
        return record.base_digest, record.recipe and plain_recipe(record.recipe.yaml), each.runtime, each.settings

    others = (each for each in rows if variant.pruned and not (each.opaque or each.pruned or each.current))
    return next((each.name for each in others if made(each) == made(variant) and not variant.current), None)


def _is_worth_trying(variant: Variant, timed: Sequence[Variant]) -> bool:
    """Each technique doubles the rows, so merging is tried unasked only where it may well give the fastest row."""
    if not (variant.merges_unasked and "merge" in variant.settings):
        return True
    if "fold" not in variant.settings or variant.scheme == FLOAT:
        return "fold" in variant.settings
    rivals = [other for other in timed if other.runtime == variant.runtime and other.scheme != FLOAT]
    order = runtime_of(variant).fastest_schemes
    fastest = min(rivals, key=lambda other: [*order, other.scheme].index(other.scheme))
    return variant.label == fastest.label or (variant.pruned and variant.scheme == fastest.scheme)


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
