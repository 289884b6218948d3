"""Which rows an evaluation has, and which row each is judged against."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from whisperq.checkpoint import FLOAT, Scheme, Shape
from whisperq.checkpoint.portable import plain_recipe
from whisperq.errors import InputError
from whisperq.evaluation.naming import labelled
from whisperq.options import Placement
from whisperq.runtimes import Endpoint, Runtime, Variant
from whisperq.runtimes.placing import check_holds, choose_runtime, place
from whisperq.runtimes.stored import with_stored
from whisperq.runtimes.table import runtime_named, runtime_of
from whisperq.system.progress import log
from whisperq.techniques.table import TECHNIQUES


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
        own = choose_runtime(variant, placement)
        asked = [each.suggested() if suggest and own.supports(each) else each for each in variant.techniques]
        elsewhere = [each for each in asked if not each.on_top and any(other.supports(each) for other in runtimes)]
        kept = [each for each in asked if own.supports(each) or each not in elsewhere]
        unasked = tuple(each.name for each in kept if each not in variant.techniques)
        return replace(variant, techniques=tuple(kept), unasked=unasked)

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
            for technique in variant.techniques:
                technique.prepare(variant)
            rows[variant.name] = replace(variant, baseline=against, candidate=candidate, timed=timed)
        elif rows[variant.name].candidate != candidate:
            raise InputError(f"Two rows would be called '{variant.name}'. Give the variant another name: NAME=MODEL.")
        return variant.name

    def reference(variant: Variant) -> str:
        on_top = tuple(each for each in variant.techniques if each.on_top)
        if base.served or not all(map(runtime_of(base).supports, on_top)):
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

    plain = add(replace(base, techniques=()), None, candidate=False)
    subsets: list[list[str]] = [[]]
    for technique in (each for each in TECHNIQUES if not each.on_top):
        subsets += [[*subset, technique.name] for subset in subsets]
    timed: list[Variant] = []  # the models whose kernels are real
    for subset, model in product(subsets, models):
        variant = replace(
            model, techniques=tuple(each for each in model.techniques if each.on_top or each.name in subset)
        )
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
    """Each technique doubles the rows, so some are tried unasked only where they may well give the fastest row."""
    needed = {each.suggested_with for each in variant.techniques if each.name in variant.unasked} - {None}
    if not needed <= variant.settings.keys():
        return False
    if not needed or variant.scheme == FLOAT:
        return True
    rivals = [other for other in timed if other.runtime == variant.runtime and other.scheme != FLOAT]
    order = runtime_of(variant).fastest_schemes
    fastest = min(rivals, key=lambda other: [*order, other.scheme].index(other.scheme))
    return variant.label == fastest.label or (variant.pruned and variant.scheme == fastest.scheme)
