"""The `quantize` job."""

from functools import partial
from pathlib import Path

from whisperq.data.selection import selecting
from whisperq.data.sources import DEFAULT_CALIBRATION, check_sources
from whisperq.errors import check_positive
from whisperq.evaluate import check_languages
from whisperq.evaluation.judging import Terms
from whisperq.files import PathLike, check_output_folder
from whisperq.finding import CONFIRMING_CLIPS, find_checkpoint
from whisperq.quantization.calibration import DEFAULT_SAMPLES, check_text_source, prepare_calibration
from whisperq.quantization.making import Quantized, make_checkpoint, open_float
from whisperq.quantization.recipes import is_auto, load_recipe, refuse_without_auto
from whisperq.quantization.search import Goal, check_searchable
from whisperq.runtimes.settings import choose_settings


def quantize(
    model: PathLike,
    recipe: PathLike = "w8a8",
    *,
    out: PathLike,
    calibration: PathLike = DEFAULT_CALIBRATION,
    samples: int = DEFAULT_SAMPLES,
    calibration_text: str = "model",
    language: str | None = None,
    text_column: str | None = None,
    audio_column: str | None = None,
    skip_bad: bool = False,
    base_model: PathLike | None = None,
    objective: str | None = None,
    max_size: str | float | None = None,
    max_wer_increase: float | None = None,
    max_disagreement: float | None = None,
    data: PathLike | None = None,
    limit: int | None = None,
    runtime: str | None = None,
    runtime_python: PathLike | None = None,
    device: str | None = None,
    threads: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Quantized:
    """Quantizes a float checkpoint, and saves it in `out` once the saved files have transcribed a clip.

    The arguments from `objective` to `device` are for the recipe `auto`. See its result's `search`.
    """
    out = Path(out)
    check_positive(samples=samples, threads=threads, limit=limit)
    check_text_source(calibration_text)
    check_sources(evaluation=data, calibration=calibration)
    terms = Terms(max_wer_increase, max_disagreement)
    base = open_float(model, language, base_model)
    check = partial(check_output_folder, out, overwrite, [base.folder, model, base_model, recipe, calibration, data])
    check()
    with selecting(seed, language, text_column=text_column, audio_column=audio_column, skip_bad=skip_bad) as select:
        if is_auto(recipe):
            goal = Goal.of(base, objective, max_size, terms)
            settings = choose_settings(base, runtime, device, threads, runtime_python=runtime_python, timed=True)
            check_searchable(settings)
            settings.module.prepare(base, settings)
            tuning, unseen = select.both(calibration, samples, data or calibration, limit or CONFIRMING_CLIPS)
            check_languages(base, tuning)
            check_languages(base, unseen)
            prepared = prepare_calibration(base, tuning, calibration_text, threads)
            check()  # again, since another run may have finished meanwhile
            return find_checkpoint(base, prepared, unseen, goal, terms, settings, out, seed)

        refuse_without_auto(objective=objective, max_size=max_size, data=data, limit=limit, **vars(terms))
        refuse_without_auto(runtime=runtime, runtime_python=runtime_python, device=device)
        plan = load_recipe(recipe, base.shape)
        if not plan.needs_data:
            return make_checkpoint(base, plan, None, out, seed, threads)
        tuning = select.calibration(calibration, samples)
        check_languages(base, tuning)
        prepared = prepare_calibration(base, tuning, plan.text_source(calibration_text), threads)
        check()
        return make_checkpoint(base, plan, prepared, out, seed, threads)
