"""The `evaluate` job: variants side by side on the same clips, each with a verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from whisperq.data.selection import selecting
from whisperq.data.sources import check_sources
from whisperq.decoding.techniques import Techniques
from whisperq.evaluation.loads import load_options, plan_loads
from whisperq.evaluation.plan import parse_variant, place_all, runtimes_named
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.evaluation.spec import EvaluationSpec, Traffic, check_workload
from whisperq.evaluation.stored import adopt_stored
from whisperq.options import (
    Budget,
    DataOptions,
    DecisionOptions,
    PathLike,
    Placement,
    RunOptions,
    TrafficOptions,
    listed,
    takes_keywords,
)
from whisperq.reporting.folder import check_report_folder, check_run_folder, finish_run, report_on, run_folder
from whisperq.reporting.invocation import Invocation, with_commas
from whisperq.reporting.report import Report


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
    decision: DecisionOptions,
    traffic: TrafficOptions,
    overwrite: bool = False,
) -> Report:
    """Each model is `[NAME=]MODEL[,runtime=R][,quantization=fp8][,served-model=M]`, where MODEL may be a URL.

    Candidates may be given one by one, or as a list. The suggested row is left in `out/best`, ready to serve.
    """
    out, given = Path(out), [baseline, *listed(candidates)]
    spec = EvaluationSpec(
        out=out, budget=budget, overwrite=overwrite, price_per_hour=run.price_per_hour, decision=decision
    )
    spec = replace(spec.stopping(by_default=False), sheet_of=(data, reading.encoding))
    check_sources(reading.encoding, evaluation=data)
    check_report_folder(out, overwrite)
    models = [parse_variant(model, base_model) for model in given]
    reading, traffic = adopt_stored(models, reading, traffic)
    production = Traffic.read(traffic, reading.encoding)
    loads = plan_loads(batch_size, concurrency, served=[model.served for model in models])
    models = [replace(model, techniques=techniques, batch_size=loads[-1].batch_size) for model in models]
    models = place_all(models, runtimes_named(runtime), placement)
    spec = replace(spec, cluster=Cluster.of(run, any(model.served for model in models)))
    spec = spec.with_current(placement, base_model, loads, production.prompt)
    everyone = [*models, *filter(None, [spec.current])]
    check_run_folder(out, overwrite, everyone, data)
    groups = reading, placement, techniques, budget, run, decision, traffic
    settings = {"base_model": base_model, "runtime": with_commas(runtime), **load_options(loads)}
    invocation = Invocation.of("evaluate", given, groups, data=data, out=out, **settings)
    with run_folder(out, overwrite), selecting(reading, traffic.by or ()) as select:
        clips = select.evaluation(data, reading.limit)
        check_workload(everyone, workload := production.on(clips, loads, reading.seed))
        return finish_run(report_on(models, workload, spec, invocation), out, models)
