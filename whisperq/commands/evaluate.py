"""The `evaluate` job: variants side by side on the same clips, each with a verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from whisperq.data.selection import selecting
from whisperq.data.sources import check_sources
from whisperq.errors import InputError
from whisperq.evaluation.judge import give_verdicts
from whisperq.evaluation.loads import Workload, plan_loads
from whisperq.evaluation.naming import parse_variant
from whisperq.evaluation.notes import check_languages
from whisperq.evaluation.plan import place_all, runtimes_named
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.evaluation.report import Report
from whisperq.evaluation.run import run_evaluation
from whisperq.options import Budget, DataOptions, PathLike, Placement, RunOptions, listed, takes_keywords
from whisperq.reporting.folder import check_report_folder, finish_run, run_folder
from whisperq.techniques.table import Techniques


@takes_keywords
def evaluate(
    baseline: PathLike,
    *candidates: PathLike | Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    reading: DataOptions,
    base_model: PathLike | None = None,
    runtime: str | Sequence[str] | None = None,
    placement: Placement,
    batch_size: int | Iterable[int] = 1,
    concurrency: int | Iterable[int] = 1,
    techniques: Techniques,
    budget: Budget,
    run: RunOptions,
    overwrite: bool = False,
) -> Report:
    """Each model is `[NAME=]MODEL[,runtime=R][,quantization=fp8][,served-model=M]`, where MODEL may be a URL.

    Candidates may be given one by one, or as a list.
    """
    out = Path(out)
    check_sources(evaluation=data)
    check_report_folder(out, overwrite)
    models = [parse_variant(model, base_model) for model in (baseline, *listed(candidates))]
    loads = plan_loads(batch_size, concurrency, served=[model.served for model in models])
    models = [replace(model, techniques=techniques, batch_size=loads[-1].batch_size) for model in models]
    models = place_all(models, runtimes_named(runtime), placement)
    cluster = Cluster.of(run, any(model.served for model in models))
    with run_folder(out, overwrite), selecting(reading) as select:
        clips = select.evaluation(data, reading.limit)
        for model in models:
            if not model.served:
                check_languages(model.checkpoint, clips)
        if models[0].served and not all(clip.language for clip in clips.clips):
            raise InputError("A server does not say which language it heard, and scoring needs it. Pass --language.")
        if (most := loads[-1].concurrency or 1) > len(clips.clips):
            raise InputError(f"{len(clips.clips)} clips cannot keep {most} requests in flight. Lower --concurrency.")
        measured = run_evaluation(models, Workload(clips, loads, reading.seed), out, overwrite, cluster)
        return finish_run(give_verdicts(measured, budget, run.price_per_hour), out)
