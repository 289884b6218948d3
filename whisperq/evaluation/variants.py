"""Which rows an evaluation has, and which row each is judged against."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.checkpoint.schemes import FLOAT
from whisperq.errors import InputError, check_positive, did_you_mean
from whisperq.files import PathLike
from whisperq.progress import log
from whisperq.runtimes.settings import Settings

_OPTIONS = ("runtime",)


@dataclass(frozen=True)
class Spec:
    """`[NAME=]MODEL[,runtime=R]`, taken apart."""

    name: str | None
    checkpoint: Checkpoint
    runtime: str | None = None

    @classmethod
    def parse(cls, spec: PathLike) -> "Spec":
        if not isinstance(spec, str) or Path(spec).is_dir():  # a folder's name may hold either sign
            return cls(None, open_checkpoint(spec))
        model, *pairs = re.split(r",(?=[\w-]+=)", spec)
        options = dict(pair.split("=", 1) for pair in pairs)
        for key in options:
            if key not in _OPTIONS:
                raise InputError(
                    f"'{spec}' has the unknown setting '{key}'.{did_you_mean(key, _OPTIONS)} "
                    f"A variant may set: {', '.join(_OPTIONS)}."
                )
        name = None
        if not Path(model).is_dir() and (named := re.fullmatch(r"([^=/\\]+)=(.+)", model)):
            name, model = named.groups()
        return cls(name, open_checkpoint(model), options.get("runtime"))


@dataclass(frozen=True)
class Variant:
    name: str
    checkpoint: Checkpoint
    settings: Settings
    native: bool  # real kernels, and so worth timing
    baseline: str | None
    candidate: bool


def batch_sizes(given: int | Iterable[int]) -> list[int]:
    sizes = sorted({given} if isinstance(given, int) else set(given))
    check_positive(batch_size=min(sizes, default=0))
    return sizes


def plan_variants(specs: Sequence[Spec], settings: Sequence[Settings]) -> list[Variant]:
    """The baseline first. Adds the float rows that candidates need: same runtime, same fold."""
    base = specs[0].checkpoint
    if base.scheme != FLOAT:
        log.warning("The baseline %s is itself quantized (%s). Every figure is relative to it.", base.name, base.scheme)
    names = _names(specs)
    variants: dict[str, Variant] = {}

    def add(name: str, checkpoint: Checkpoint, chosen: Settings, against: str | None, candidate: bool) -> str:
        name += f"+fold{chosen.fold}" if chosen.fold else ""
        if name not in variants:
            native = chosen.module.prepare(checkpoint, chosen)
            variants[name] = Variant(name, checkpoint, chosen, native, against, candidate)
        elif variants[name].candidate != candidate:
            raise InputError(f"Two rows would be called '{name}'. Give the variant another name: NAME=MODEL.")
        return name

    plain = add(names[0], base, replace(settings[0], fold=None), None, candidate=False)

    def like_baseline(chosen: Settings) -> str:
        if chosen.runtime == settings[0].runtime:
            return add(plain, base, chosen, plain, candidate=False)
        if base.export_target:
            raise InputError(
                f"A {chosen.runtime} row needs the baseline in that runtime too, and {base.name} is an export for "
                f"{base.export_target}. Give the checkpoint as the baseline."
            )
        return add(f"{plain}-{chosen.runtime}", base, chosen, plain, candidate=False)

    for folded in (False, True):
        for index, (name, spec, chosen) in enumerate(zip(names, specs, settings, strict=True)):
            # Folding is for speed, and an emulated row has none to show.
            if folded and not (chosen.fold and variants[name].native):
                continue
            chosen = chosen if folded else replace(chosen, fold=None)
            if index == 0:
                like_baseline(chosen)
                continue
            only_runtime_differs = spec.checkpoint.scheme == FLOAT and not folded
            add(name, spec.checkpoint, chosen, plain if only_runtime_differs else like_baseline(chosen), candidate=True)
            if not folded and spec.checkpoint.shape != base.shape:
                log.warning("%s is not the baseline's model: its gain or loss is not all quantization's.", name)
    return list(variants.values())


def _names(specs: Sequence[Spec]) -> list[str]:
    given = [spec.name for spec in specs if spec.name]
    if len(set(given)) < len(given):
        raise InputError(f"Two variants have the same name, among {', '.join(given)}. Give each its own.")
    names: list[str] = []
    for spec in specs:
        checkpoint = spec.checkpoint
        own = (checkpoint.name if checkpoint.revision else checkpoint.folder.resolve().name).rpartition("/")[2]
        name = stem = spec.name or (FLOAT if not names and checkpoint.scheme == FLOAT else own)
        copy = 1
        while not spec.name and name in (*names, *given):
            copy += 1
            name = f"{stem}-{copy}"
        names.append(name)
    return names
