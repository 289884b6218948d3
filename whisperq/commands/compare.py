"""The main job: quantize, evaluate, decide."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from whisperq import options as groups
from whisperq.checkpoint import FLOAT, Shape, open_checkpoint
from whisperq.checkpoint.output import check_output_folder
from whisperq.data.clip import Clip, ClipSet
from whisperq.data.sampling import clips_across_speakers
from whisperq.data.selection import selecting
from whisperq.data.sources import check_sources
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.decoding.techniques import Techniques
from whisperq.diagnose.hardware import GPU_BATCH_SIZES
from whisperq.errors import BrokenCheckpointError, InputError
from whisperq.evaluation.loads import plan_loads
from whisperq.evaluation.plan import check_some_holds, place_all, runtimes_named
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.evaluation.screening import CLIPS
from whisperq.evaluation.spec import EvaluationSpec, Traffic, check_languages, check_workload
from whisperq.options import PathLike, listed, takes_keywords
from whisperq.quantization.build import FEWEST_TO_PRUNE, Quantizer, open_float
from whisperq.quantization.forecast import PROBED, Forecast, Probe, may_spare_much, windows_are_full
from whisperq.quantization.recipes import AUTO, DEFAULT_RECIPES, MOST_SAMPLES, Recipe, is_auto, load_recipe
from whisperq.quantization.search.auto import AutoRecipe, refuse_without_auto
from whisperq.reporting.folder import check_report_folder, check_run_folder, finish_run, report_on, run_folder
from whisperq.reporting.invocation import Invocation, with_commas
from whisperq.reporting.report import Report
from whisperq.runtimes import Runtime, Variant, runtime_of
from whisperq.runtimes.placing import load_time_schemes
from whisperq.system.progress import log, whole_job

_PRUNED = "-pruned"


@takes_keywords
def compare(
    model: PathLike,
    *,
    data: PathLike,
    out: PathLike,
    recipes: PathLike | Sequence[PathLike] = DEFAULT_RECIPES,
    tuning: groups.CalibrationOptions,
    search: groups.SearchOptions,
    reading: groups.DataOptions,
    base_model: PathLike | None = None,
    runtime: str | Sequence[str] | None = None,
    placement: groups.Placement,
    batch_size: int | Iterable[int] | None = None,
    techniques: Techniques,
    budget: groups.Budget,
    run: groups.RunOptions,
    decision: groups.DecisionOptions,
    traffic: groups.TrafficOptions,
    overwrite: bool = False,
) -> Report:
    """Leaves a checkpoint for each recipe in `out/<recipe>`, the report in `out`, and the suggested row in `out/best`.

    Folding and merging are tried on a few clips, and each recipe is then tested at its best settings, until the
    choice is decided. `fold=0` and `merge=0` leave them out. On a GPU the batch sizes are 1 and 32.
    Where the encoder can spare a tenth of its work, the first recipe is also made pruned, and with `prune` all are.
    Several runtimes, as a list or with commas, each get the recipes that they can hold.
    """
    # All that can be refused is refused first.
    out = Path(out)
    spec = EvaluationSpec(
        out=out, budget=budget, overwrite=overwrite, price_per_hour=run.price_per_hour, decision=decision
    )
    spec = replace(spec.stopping(by_default=True), sheet_of=(data, reading.encoding))
    check_sources(reading.encoding, evaluation=data, calibration=tuning.calibration)
    check_report_folder(out, overwrite)
    production = Traffic.read(traffic, reading.encoding)
    base, runtimes = open_float(model, reading.language, base_model), runtimes_named(runtime)
    base = replace(base, record=replace(base.record, settings=None))  # this job finds settings of its own
    asked = Variant(base, techniques=techniques, label=FLOAT)
    floats = place_all([asked], runtimes, placement, suggest=True)
    loads = plan_loads((GPU_BATCH_SIZES if floats[0].on_gpu else 1) if batch_size is None else batch_size)
    for variant in floats:
        if not runtime_of(variant).own_format:  # converting the model is long work
            runtime_of(variant).prepare(variant)
    given = list(dict.fromkeys(listed((recipes,))))
    if recipes is DEFAULT_RECIPES and not floats[0].on_gpu:
        given.remove("fp8")
        log.info("fp8 is left out, since a CPU only emulates it. To see its accuracy, name it with --recipe.")
    plans = _recipes_to_build(given, base.shape, runtimes, by_default=recipes is DEFAULT_RECIPES)
    for variant, plan in product(floats, plans):
        runtime_of(variant).check_schemes(plan.schemes, variant.device)
    auto = AutoRecipe(floats[0], search, budget) if any(map(is_auto, given)) else None
    if not auto:
        refuse_without_auto(**vars(search))
    plans += _to_prune(plans, tuning.prune, floats)
    _check_names([plan.name for plan in plans] + [AUTO] * bool(auto))
    spec = replace(spec, cluster=Cluster.of(run)).with_current(placement, base_model, loads, production.prompt)
    options = tuning, search, reading, placement, techniques, budget, run, decision, traffic
    settings = {
        "recipe": None if recipes is DEFAULT_RECIPES else given,
        "base_model": base_model,
        "runtime": with_commas(runtime),
    }
    settings |= {"batch_size": with_commas(load.batch_size for load in loads) if batch_size else None}
    invocation = Invocation.of("compare", [model], options, data=data, out=out, **settings)
    inputs = [base.folder, model, base_model, data, tuning.calibration, *given]
    inputs += [spec.current.model.name] if spec.current else []
    inputs += [draft.folder for variant in floats for draft in variant.drafts]
    check_run_folder(out, overwrite, [*floats, *filter(None, [spec.current])], *inputs)

    with run_folder(out, overwrite), selecting(reading, traffic.by or ()) as select:
        probe = Probe.of(floats[0], select.spare(data, PROBED, purpose="evaluation"))
        samples = tuning.samples or max([MOST_SAMPLES * bool(auto), *(each.drawn_samples for each in plans)])
        if auto or any(plan.drawn_samples for plan in plans):
            calibration, clips = select.both(source := _source(tuning, data, probe), samples, data, reading.limit)
            spare = select.spare(source, CLIPS, calibration.clips)
            calibration, apart = _held_apart(calibration, spare, clips, reading.seed)
            check_languages(base, calibration)
        else:
            calibration, clips = None, select.evaluation(data, reading.limit)
            apart = select.spare("demo", CLIPS, clips.clips)
        check_workload([*floats, *filter(None, [spec.current])], workload := production.on(clips, loads, reading.seed))
        if windows_are_full(clips.clips) and techniques.fold is None and runtime_of(floats[0]).supports("merge"):
            merge = DEFAULT_MERGE if techniques.merge is None else techniques.merge
            asked = replace(asked, techniques=replace(techniques, fold=0, merge=merge))  # there is no padding to fold
        quantizer = Quantizer(
            base,
            calibration,
            tuning.calibration_text,
            reading.seed,
            placement.threads,
            placement.device,
            unseen=clips.clips,
            language=reading.language,
            samples=tuning.samples,
            max_wer_increase=budget.max_wer_increase,
        )
        if tuning.prune is None and calibration and len(calibration.clips) < FEWEST_TO_PRUNE:
            plans = _whole(plans)

        def is_missing(plan: Recipe) -> bool:
            if quantizer.already_built(plan, out / plan.name):
                log.info("Reusing %s, which was made from the same inputs.", out / plan.name)
                return False
            check_output_folder(out / plan.name, overwrite, inputs)
            return True

        missing = list(filter(is_missing, plans))
        if auto:
            check_output_folder(out / AUTO, True, inputs)
        expected = plans if may_spare_much(base.shape) else _whole(plans)
        names = [*(plan.name for plan in expected), *[AUTO] * bool(auto)]
        forecast = Forecast.of(
            probe, names, [plan for plan in expected if plan in missing], tuning.samples, workload, spec
        )
        log.info("%s", forecast.text)

        with whole_job("Comparing", forecast.seconds):
            quantizer.prepare(_whole(missing))
            if auto:
                found = [auto.recipe(quantizer, out / AUTO)]
                found += _to_prune(found, bool(tuning.prune), floats)
                plans, missing = plans + found, [*missing, *filter(is_missing, found)]
            if missing != _whole(missing) and not quantizer.pruned:
                plans, missing = _whole(plans), _whole(missing)
            spec = replace(spec, dropped=_build(quantizer, missing, out))
            plans = [plan for plan in plans if plan.name not in spec.dropped]

            asked = replace(asked, batch_size=loads[-1].batch_size)
            built = (replace(asked, model=open_checkpoint(out / plan.name), label=plan.name) for plan in plans)
            models = [asked, *built]
            for scheme in runtime_of(floats[0]).load_time_schemes if floats[0].on_gpu else ():
                models.append(replace(asked, runtime=floats[0].runtime, quantization=scheme, label=""))
            placed = place_all(models, runtimes, placement, suggest=True)
            report = report_on(placed, workload, replace(spec, apart=apart), invocation)
        return finish_run(report, out, placed)


def _source(tuning: groups.CalibrationOptions, data: PathLike, probe: Probe) -> PathLike:
    if tuning.calibration or probe.language in (None, "en"):
        return tuning.calibration or groups.PEOPLES_SPEECH
    log.info("The data is not English, so a share of it is used for calibration. For other audio, pass --calibration.")
    return data


def _to_prune(plans: list[Recipe], asked: bool | None, floats: Sequence[Variant]) -> list[Recipe]:
    """Unasked, only the first recipe is, and only where that takes no further source and a runtime can gain."""
    if asked is None and any(runtime_of(each).skips_zeros for each in floats):
        plans, asked = [plan for plan in plans[:1] if plan.needs_data], True
    return [replace(plan, name=plan.name + _PRUNED, pruned=True) for plan in plans if asked]


def _whole(plans: Iterable[Recipe]) -> list[Recipe]:
    return [plan for plan in plans if not plan.pruned]


def _held_apart(drawn: ClipSet, spare: list[Clip], scored: ClipSet, seed: int) -> tuple[ClipSet, list[Clip]]:
    """(for calibration, for screening). On its own clips, a 4-bit model shows half of its divergence."""
    spare = [clip for clip in spare if not any(clip.recording.same_as(each.recording) for each in scored.clips)]
    ordered = clips_across_speakers(drawn.clips, seed)
    taken = ordered[len(ordered) - max(0, min(CLIPS, len(ordered) // 4) - len(spare)) :]
    return replace(drawn, clips=tuple(clip for clip in drawn.clips if clip not in taken)), spare + taken or ordered


def _build(quantizer: Quantizer, plans: Iterable[Recipe], out: Path) -> dict[str, str]:
    """Returns what was wrong with each broken checkpoint, by its recipe's name."""
    broken = {}
    for plan in plans:
        try:
            quantizer.build(plan, out / plan.name)
        except BrokenCheckpointError as error:
            log.warning("%s The other rows go on without it.", error)
            broken[plan.name] = str(error)
    return broken


def _recipes_to_build(given: list[PathLike], shape: Shape, runtimes: list[Runtime], by_default: bool) -> list[Recipe]:
    """One that no runtime can hold is refused if the user named it, and otherwise left out."""
    plans = []
    for plan in [load_recipe(recipe, shape) for recipe in given if not is_auto(recipe)]:
        if by_default and runtimes and not any(runtime.holds(plan.schemes, shape) for runtime in runtimes):
            names = " and ".join(runtime.name for runtime in runtimes)
            log.info("%s is left out, since %s cannot hold it.", plan.name, names)
            continue
        check_some_holds(runtimes, f"the recipe {plan.name}", plan.schemes, shape)
        plans.append(plan)
    return plans


def _check_names(recipes: list[str]) -> None:
    names = [FLOAT, *map("-".join, load_time_schemes()), *recipes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two rows would be called '{twice[0]}'. Rename the recipe's file.")
