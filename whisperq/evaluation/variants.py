"""Which rows an evaluation has, and which row each is judged against."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.checkpoint.schemes import FLOAT
from whisperq.errors import InputError, did_you_mean
from whisperq.files import PathLike
from whisperq.progress import log
from whisperq.runtimes.bundles import bundle_for
from whisperq.runtimes.drafts import without_draft
from whisperq.runtimes.server import Endpoint
from whisperq.runtimes.settings import RUNTIMES, Settings

_LOCAL_OPTIONS = ("runtime", "quantization")
_SERVER_OPTIONS = ("served-model",)
_DRAFT = "+draft"


@dataclass(frozen=True)
class Spec:
    """`[NAME=]MODEL[,runtime=R][,quantization=fp8][,served-model=M]`, taken apart."""

    name: str | None
    model: Checkpoint | Endpoint
    runtime: str | None = None
    quantization: str | None = None
    candidate: bool = True  # false for the baseline in another runtime

    @classmethod
    def parse(cls, spec: PathLike, base_model: PathLike | None = None) -> "Spec":
        if not isinstance(spec, str) or Path(spec).is_dir():  # a folder's name may hold either sign
            return cls(None, open_checkpoint(spec, base_model))
        model, *pairs = re.split(r",(?=[\w-]+=)", spec)
        name = None
        if not Path(model).is_dir() and (named := re.fullmatch(r"([^=/\\]+)=(.+)", model)):
            name, model = named.groups()
        served = model.lower().startswith(("http://", "https://"))
        allowed = _SERVER_OPTIONS if served else _LOCAL_OPTIONS
        options = dict(pair.split("=", 1) for pair in pairs)
        for key in options:
            if key not in allowed:
                raise InputError(
                    f"{'A server' if served else 'A local model'} has no setting '{key}'.{did_you_mean(key, allowed)} "
                    f"It may set: {', '.join(allowed)}."
                )
        if served:
            return cls(name, Endpoint.parse(model, options.get("served-model")))
        return cls(name, open_checkpoint(model, base_model), options.get("runtime"), options.get("quantization"))

    @property
    def served(self) -> bool:
        return isinstance(self.model, Endpoint)

    @property
    def scheme(self) -> str:
        return self.quantization or self.model.scheme


@dataclass(frozen=True)
class Variant:
    name: str
    model: Checkpoint | Endpoint
    settings: Settings
    native: bool  # not emulated, and so worth timing
    baseline: str | None
    candidate: bool

    @property
    def size_bytes(self) -> int | None:
        """Of the files that this runtime is served from. Weights that are rounded at load have none."""
        if not isinstance(self.model, Checkpoint) or self.settings.quantization:
            return None
        runtime = self.settings.runtime
        return (open_checkpoint(bundle_for(self.model, runtime)) if RUNTIMES[runtime].extra else self.model).size_bytes

    @property
    def undrafted(self) -> str | None:
        return self.name.removesuffix(_DRAFT) if self.settings.draft else None


def plan_variants(specs: Sequence[Spec], settings: Sequence[Settings]) -> list[Variant]:
    """The baseline first. Adds the float rows that candidates need: same runtime, fold and draft."""
    base = specs[0].model
    if specs[0].scheme not in (FLOAT, Endpoint.scheme):
        log.warning(
            "The baseline %s is itself quantized (%s). Every figure is relative to it.", base.name, specs[0].scheme
        )
    names = names_of(specs)
    variants: dict[str, Variant] = {}

    def add(name: str, model: Checkpoint | Endpoint, chosen: Settings, against: str | None, candidate: bool) -> str:
        name += (f"+fold{chosen.fold}" if chosen.fold else "") + (_DRAFT if chosen.draft else "")
        if name not in variants:
            native = isinstance(model, Endpoint) or chosen.module.prepare(model, chosen)
            variants[name] = Variant(name, model, chosen, native, against, candidate)
        elif variants[name].candidate != candidate:
            raise InputError(f"Two rows would be called '{name}'. Give the variant another name: NAME=MODEL.")
        return name

    plain = add(names[0], base, without_draft(replace(settings[0], fold=None)), None, candidate=False)

    def like_baseline(chosen: Settings) -> str:
        if chosen.runtime == settings[0].runtime:
            own = replace(settings[0] if chosen.draft else without_draft(settings[0]), fold=chosen.fold)
            return add(plain, base, own, plain, candidate=False)
        if isinstance(base, Endpoint) or base.export_target:
            raise InputError(
                f"A quantized row in {chosen.runtime} needs the float model in that runtime too, which cannot run "
                f"{base.name}. Give the float checkpoint as the baseline."
            )
        return add(f"{plain}-{chosen.runtime}", base, replace(chosen, quantization=None), plain, candidate=False)

    for drafted, folded in product((False, True), repeat=2):
        for index, (name, spec, chosen) in enumerate(zip(names, specs, settings, strict=True)):
            if (folded and not chosen.fold) or (drafted and not chosen.draft):
                continue
            if (folded or drafted) and not variants[name].native:  # both are for speed, and it has none to show
                continue
            chosen = replace(chosen if drafted else without_draft(chosen), fold=chosen.fold if folded else None)
            if index == 0 or not spec.candidate:
                like_baseline(chosen)
                continue
            # No gain of a plain float row can be taken for quantization's.
            direct = spec.served or (spec.scheme == FLOAT and not (folded or drafted))
            add(name, spec.model, chosen, plain if direct else like_baseline(chosen), candidate=True)
            shapes = {model.shape for model in (base, spec.model) if isinstance(model, Checkpoint)}
            if not (folded or drafted) and len(shapes) > 1:
                log.warning("%s is not the baseline's model: its gain or loss is not all quantization's.", name)
    return list(variants.values())


def names_of(specs: Sequence[Spec]) -> list[str]:
    given = [spec.name for spec in specs if spec.name]
    if len(set(given)) < len(given):
        raise InputError(f"Two variants have the same name, among {', '.join(given)}. Give each its own.")
    names: list[str] = []
    for spec in specs:
        name = stem = spec.name or (FLOAT if not names and spec.scheme == FLOAT else _own_name(spec))
        copy = 1
        while not spec.name and name in (*names, *given):
            copy += 1
            name = f"{stem}-{copy}"
        names.append(name)
    return names


def _own_name(spec: Spec) -> str:
    model = spec.model
    if isinstance(model, Endpoint):
        return (model.served_model or urlsplit(model.url).netloc).rpartition("/")[2]
    if spec.quantization:
        return f"vllm-{spec.quantization}"
    return Path(model.name if model.revision else os.path.abspath(model.name)).name  # noqa: PTH100 (links keep their names)
