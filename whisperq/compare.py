"""The main job: quantize, evaluate, decide."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.data.sources import DEFAULT_CALIBRATION, check_sources
from whisperq.decoding.folding import DEFAULT_FOLD
from whisperq.errors import InputError, check_positive
from whisperq.evaluate import check_languages, evaluate_clips
from whisperq.evaluation.cluster import Cluster
from whisperq.evaluation.judging import Terms
from whisperq.evaluation.loads import GPU_BATCH_SIZES, plan_loads
from whisperq.evaluation.placement import Placement
from whisperq.evaluation.report import Report
from whisperq.evaluation.variants import Spec
from whisperq.files import PathLike, check_output_folder
from whisperq.progress import log
from whisperq.quantization.calibration import DEFAULT_SAMPLES, Calibration, check_text_source, prepare_calibration
from whisperq.quantization.making import already_made, make_checkpoint, open_float
from whisperq.quantization.recipes import AUTO, DEFAULT_RECIPES, Recipe, is_auto, load_recipe, refuse_without_auto
from whisperq.quantization.search import Goal, check_searchable, earlier_find, search
from whisperq.reporting.folder import check_report_folder
from whisperq.runtimes.drafts import without_draft
from whisperq.runtimes.settings import RUNTIMES
from whisperq.staging import sole_writer


def compare(
    model: PathLike,
    *,
    data: PathLike,
    out: PathLike,
    calibration: PathLike = DEFAULT_CALIBRATION,
    recipes: PathLike | Sequence[PathLike] = DEFAULT_RECIPES,
    samples: int = DEFAULT_SAMPLES,
    calibration_text: str = "model",
    objective: str | None = None,
    max_size: str | float | None = None,
    limit: int | None = None,
    language: str | None = None,
    text_column: str | None = None,
    audio_column: str | None = None,
    skip_bad: bool = False,
    base_model: PathLike | None = None,
    runtime: str | Sequence[str] | None = None,
    runtime_python: PathLike | None = None,
    device: str | None = None,
    threads: int | None = None,
    batch_size: int | Iterable[int] | None = None,
    fold: int | None = None,
    draft: PathLike | None = None,
    draft_fold: int | None = None,
    max_wer_increase: float | None = None,
    max_disagreement: float | None = None,
    price_per_hour: float | None = None,
    ray: str | None = None,
    timed_clips: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Report:
    """Leaves a checkpoint for each recipe in `out/<recipe>`, and the report in `out`.

    Folding is tried where the runtime can; `fold=0` leaves it out. On a GPU the batch sizes are 1 and 32.
    Several runtimes, as a list or with commas, each get the recipes that they can hold.
    """
    # All that can be refused is refused first.
    out = Path(out)
    check_positive(samples=samples, limit=limit)
    check_text_source(calibration_text)
    check_sources(evaluation=data, calibration=calibration)
    terms = Terms(max_wer_increase, max_disagreement, price_per_hour)
    check_report_folder(out, overwrite)
    base = open_float(model, language, base_model)
    asked = Placement.of(runtime, device, threads, fold, draft, draft_fold, 1, runtime_python, usual_fold=DEFAULT_FOLD)
    settings, *others = asked.place([Spec("float", base)])[1]
    on_gpu = settings.device.startswith("cuda")
    loads = plan_loads((GPU_BATCH_SIZES if on_gpu else 1) if batch_size is None else batch_size)
    asked = replace(asked, batch_size=loads[-1].batch_size)
    settings = without_draft(replace(settings, batch_size=asked.batch_size))
    for chosen in (settings, *others):
        if not RUNTIMES[chosen.runtime].extra:  # those convert the model, which is long work
            chosen.module.prepare(base, chosen)
    given = [recipes] if isinstance(recipes, str | os.PathLike) else dict.fromkeys(recipes)
    plans = [load_recipe(recipe, base.shape) for recipe in given if not is_auto(recipe)]
    if recipes is DEFAULT_RECIPES:
        plans = [plan for plan in plans if asked.can_hold(plan.name, plan.schemes, base.shape)]
    for plan in plans:
        asked.check_holds(f"the recipe {plan.name}", plan.schemes, base.shape)
    if any(map(is_auto, given)):
        check_searchable(settings)
    goal = Goal.of(base, objective, max_size, terms) if any(map(is_auto, given)) else None
    if not goal:
        refuse_without_auto(objective=objective, max_size=max_size)
    names = ["float", "vllm-fp8", *(plan.name for plan in plans), *([AUTO] if goal else [])]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two rows would be called '{twice[0]}'. Rename the recipe's file.")

    cluster, inputs = Cluster.of(ray, timed_clips), [base.folder, model, base_model, data, calibration, draft, *given]
    with (
        sole_writer(out),
        selecting(seed, language, text_column=text_column, audio_column=audio_column, skip_bad=skip_bad) as select,
    ):
        check_report_folder(out, overwrite)  # again, since another run may have just finished
        if goal or any(plan.needs_data for plan in plans):
            tuning, clips = select.both(calibration, samples, data, limit)
            check_languages(base, tuning)
        else:
            tuning, clips = None, select.evaluation(data, limit)
        check_languages(base, clips)

        @cache
        def prepared(text: str) -> Calibration:
            assert tuning
            return prepare_calibration(base, tuning, text, threads)

        def is_missing(plan: Recipe) -> bool:
            if already_made(out / plan.name, base, plan, tuning, calibration_text, seed):
                log.info("Reusing %s, which was made from the same inputs.", out / plan.name)
                return False
            check_output_folder(out / plan.name, overwrite, inputs)
            return True

        missing = list(filter(is_missing, plans))
        # The data's own text comes first, so that a missing transcript is refused before any transcribing.
        for text in sorted({plan.text_source(calibration_text) for plan in missing if plan.needs_data}):
            prepared(text)
        if goal:
            check_output_folder(out / AUTO, True, inputs)
            found = earlier_find(out / AUTO, base.shape, goal, settings)
            if not (found and already_made(out / AUTO, base, found, tuning, calibration_text, seed)):
                found = search(base, prepared(calibration_text), goal, settings)[0].recipe(
                    base.shape, goal.heading(settings)
                )
            plans.append(found)
            missing += filter(is_missing, plans[-1:])
        for plan in missing:
            examples = prepared(plan.text_source(calibration_text)) if plan.needs_data else None
            make_checkpoint(base, plan, examples, out / plan.name, seed, threads)

        specs = [Spec("float", base), *(Spec(plan.name, open_checkpoint(out / plan.name)) for plan in plans)]
        if settings.runtime == "vllm" and on_gpu:
            specs.append(Spec("vllm-fp8", base, "vllm", "fp8"))
        return evaluate_clips(*asked.place(specs), clips, loads, terms, seed, out, overwrite, cluster)
