"""The `quantize` job."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from whisperq.checkpoint.output import check_output_folder
from whisperq.data.clip import Clip
from whisperq.data.selection import Selector, selecting
from whisperq.data.sources import check_sources, location_of
from whisperq.errors import InputError
from whisperq.evaluation.spec import check_languages
from whisperq.options import (
    PEOPLES_SPEECH,
    Budget,
    CalibrationOptions,
    DataOptions,
    PathLike,
    Placement,
    SearchOptions,
    takes_keywords,
)
from whisperq.quantization.build import Quantized, Quantizer, open_float
from whisperq.quantization.check import CANDIDATES
from whisperq.quantization.recipes import MOST_SAMPLES, is_auto, load_recipe
from whisperq.quantization.search.auto import CONFIRMING_CLIPS, AutoRecipe, refuse_without_auto
from whisperq.runtimes import Variant, place, runtime_of
from whisperq.system.gpu import check_torch_device
from whisperq.system.progress import log


@takes_keywords
def quantize(
    model: PathLike,
    recipe: PathLike = "w8a8",
    *,
    out: PathLike,
    tuning: CalibrationOptions,
    reading: DataOptions,
    base_model: PathLike | None = None,
    search: SearchOptions,
    budget: Budget,
    data: PathLike | None = None,
    runtime: str | None = None,
    placement: Placement,
    overwrite: bool = False,
) -> Quantized:
    """Quantizes a float checkpoint, and saves it in `out` once the saved files have passed a check against float.

    `limit`, and the arguments from `objective` to `runtime_python` but for `device` and `threads`, are for the recipe
    `auto`. See its result's `search`. `max_wer_increase` also sets how much `prune` may cost.
    """
    out, source = Path(out), tuning.calibration or PEOPLES_SPEECH
    check_sources(reading.encoding, evaluation=data, calibration=source)
    base = open_float(model, reading.language, base_model)
    check = partial(check_output_folder, out, overwrite, [base.folder, model, base_model, recipe, source, data])
    check()
    threads, device = placement.threads, placement.device
    quantizer = partial(
        Quantizer,
        base,
        text=tuning.calibration_text,
        seed=reading.seed,
        threads=threads,
        asked_device=device,
        language=reading.language,
        samples=tuning.samples,
        max_wer_increase=budget.max_wer_increase,
    )
    with selecting(reading) as select:
        if is_auto(recipe):
            baseline = place(Variant(base, runtime or ""), placement, timed=True)
            auto = AutoRecipe(baseline, search, budget, bool(tuning.prune))
            runtime_of(baseline).prepare(baseline)
            clips, unseen = select.both(
                source, tuning.samples or MOST_SAMPLES, data or source, reading.limit or CONFIRMING_CLIPS
            )
            check_languages(base, clips)
            check_languages(base, unseen)
            (builder := quantizer(clips, unseen=unseen.clips)).calibration(tuning.calibration_text)
            check()  # again, since another run may have finished meanwhile
            return auto.build_confirmed(builder, unseen, out)
        budget = replace(budget, max_wer_increase=None) if tuning.prune else budget
        refuse_without_auto(**vars(search), data=data, limit=reading.limit, **vars(budget), runtime=runtime)
        refuse_without_auto(runtime_python=placement.runtime_python)
        if device:
            check_torch_device(device)
        plan = replace(load_recipe(recipe, base.shape), pruned=bool(tuning.prune))
        if not plan.drawn_samples:
            return quantizer(None, unseen=_local_clips(select, source)).build(plan, out)
        clips, spare = select.calibration_and_spare(source, tuning.samples or plan.drawn_samples, CANDIDATES)
        check_languages(base, clips)
        (builder := quantizer(clips, unseen=spare)).prepare([plan])
        check()
        return builder.build(plan, out)


def _local_clips(select: Selector, source: PathLike) -> list[Clip]:
    """For the check of a recipe that needs no data, and so must need no network."""
    try:
        return (
            select.spare(source, CANDIDATES) if Path(location_of(source, select.choice.encoding)).is_absolute() else []
        )
    except InputError as error:
        log.warning("%s The checkpoint is checked on the built-in synthetic clips.", error)
        return []
