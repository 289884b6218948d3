"""One evaluation: from placed models and clips to judged results."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import FLOAT, Checkpoint, Shape, open_checkpoint
from whisperq.data.clip import ClipSet
from whisperq.data.sheet import write_sheet
from whisperq.decoding import lay_out
from whisperq.decoding.techniques import LOSSY
from whisperq.diagnose.floor import KNOWN_SCHEMES, stages
from whisperq.diagnose.hardware import hardware_of
from whisperq.diagnose.work import share_pruned
from whisperq.evaluation.decide import give_verdicts, worth_transcribing
from whisperq.evaluation.journal import SHEET, Journal
from whisperq.evaluation.loads import Load, Workload
from whisperq.evaluation.plan import plan_rows
from whisperq.evaluation.ray.worker import ModelFiles
from whisperq.evaluation.results import Data, Results, Stop
from whisperq.evaluation.runner import Runner
from whisperq.evaluation.scores import score_run
from whisperq.evaluation.screening import can_screen, chosen, screen
from whisperq.evaluation.spec import EvaluationSpec
from whisperq.evaluation.stopping import planned_looks, score_until_decided
from whisperq.evaluation.stored import KERNEL_VARIABLES, settings_of
from whisperq.evaluation.worker import to_message
from whisperq.runtimes import Endpoint, Variant, runtime_of
from whisperq.runtimes.bundles import Exporter
from whisperq.scoring.rows import Line, Row
from whisperq.scoring.verdict import default_budget
from whisperq.system.cache import digest_of
from whisperq.system.gpu import gpu_name
from whisperq.system.machine import cpu_features, cpu_name, package_versions
from whisperq.system.progress import log


def run_evaluation(
    models: Sequence[Variant], workload: Workload, spec: EvaluationSpec, interrupted: Callable[[Results], None]
) -> Results:
    """The lines stay in `spec.out`, marked as unfinished until the report is saved.

    On Ctrl-C or SIGTERM, `interrupted` is given the results so far.
    """
    everyone, clips = [*models, *filter(None, [spec.current])], workload.data
    until_decided = bool(spec.decision.until_decided)
    variants, environment = plan_rows(models, spec.current), _environment(everyone)
    unrelated = {variant.label for variant in variants if has_other_weights(variant, variants[0])}
    planned = planned_looks(workload) if until_decided else ()

    def judged(stopped: Stop | None = None) -> Results:
        lines = _of_whole_turns(journal.lines) if stopped == "interrupted" else journal.lines
        heard = {line.variant for line in lines}
        screened: dict[str, dict[str, Any]] = {
            each.name: {name: getattr(each, name) for name in ("kl_millinats", "top1_agreement", "forced_tokens")}
            for each in journal.screening
            if each.forced_tokens
        }
        rows = [
            replace(
                _row(variant, variants[0], load, journal),
                other_weights=variant.label in unrelated,
                **screened.get(variant.name, {}),
            )
            for load in workload.loads
            for variant in variants
            if variant.name + load.suffix in heard
        ]
        rows = [row for row in rows if row.references <= heard]
        scored = score_run(rows, lines, _data(clips), environment, workload.seed, workload.terms, planned)
        scored = replace(scored, settings=settings_of(workload), dropped=spec.dropped)
        scored = replace(scored, stopped=stopped, screening=journal.screening)
        return give_verdicts(scored, spec.budget, spec.price_per_hour)

    stopped: Stop | None = None
    with Journal(spec.out, _inputs(variants, workload, environment, until_decided), spec.overwrite) as journal:
        if spec.apart and can_screen(variants):
            if not journal.screening:
                trials = screen(variants, spec.apart, workload)
                journal.screening, journal.budget = trials, spec.budget.max_wer_increase or default_budget(None)
            variants = chosen(variants, journal.screening, journal.budget)
        keeps_choices = any("draft" in variant.settings for variant in variants)
        runner = Runner(workload, journal, spec.cluster, keeps_choices, spec.deadline)
        try:
            if until_decided:
                stopped = score_until_decided(variants, runner, planned, judged, spec.decision.settle_all)
            else:
                runner.measure(variants, clips.clips)
        except (KeyboardInterrupt, SystemExit):
            if any(line.variant == variants[0].name for line in _of_whole_turns(journal.lines)):
                interrupted(judged("interrupted"))
            raise
    results = judged(stopped)
    if spec.sheet_of:
        (source, encoding), wanted = spec.sheet_of, worth_transcribing(results)
        write_sheet(spec.out / SHEET, os.fspath(source), clips, wanted, encoding)
        if wanted:
            log.info("%s lists the %d untranscribed clip(s) in which the rows differ.", spec.out / SHEET, len(wanted))
    return results


def _of_whole_turns(lines: Sequence[Line]) -> list[Line]:
    """Without the last clips, which some of the rows may lack."""
    last = next((line.call for line in reversed(lines)), None)
    return list(lines[: len(lines) - len(list(takewhile(lambda line: line.call == last, reversed(lines))))])


def _data(clips: ClipSet) -> Data:
    # Audio that came inside a table has no file that outlives the run.
    files = (clip.path for clip in clips.clips if clip.is_whole_file and clip.path.suffix != ".audio")
    return Data(
        source=clips.source,
        clips=len(clips.clips),
        seconds=round(clips.seconds, 2),
        fingerprint=clips.fingerprint,
        synthetic=clips.synthetic,
        hub_id=clips.hub_id,
        skipped=clips.skipped,
        more=clips.more,
        example=next(map(str, files), None),
    )


def _environment(models: Sequence[Variant]) -> dict[str, Any]:
    versions = package_versions()
    for variant in models:
        versions |= runtime_of(variant).versions(variant)
    return {
        "cpu": cpu_name(),
        "cpu_features": cpu_features(),
        "gpu": next((gpu_name(variant.device) for variant in models if variant.on_gpu), None),
        "threads": models[0].threads,
        "versions": versions | package_versions("numpy", "jiwer"),
    }


def _inputs(
    variants: Sequence[Variant], workload: Workload, environment: dict[str, Any], until_decided: bool
) -> dict[str, str]:
    """All that a line depends on. Budgets and prices are not among it, so a resumed run may change them."""

    def settings(variant: Variant) -> object:
        return variant.name, to_message(variant)["plain"], variant.settings, variant.techniques.draft_fold

    models = {id(model): model for variant in variants for model in (variant.model, *variant.drafts)}.values()
    conditions = [(condition.name, condition.digest) for condition in workload.conditions]
    parts = {
        "the models": [
            ModelFiles.of(model).digests if isinstance(model, Checkpoint) else model.digest for model in models
        ],
        "the audio or its transcripts": (
            workload.data.fingerprint,
            [(clip.speaker, dict(clip.columns)) for clip in workload.data.clips],
        ),
        "the settings": (
            list(map(settings, variants)),
            workload.loads,
            workload.seed,
            workload.prompt,
            workload.languages,
            conditions,
            until_decided,
        ),
        "the machine or its packages": (environment, *map(os.environ.get, KERNEL_VARIABLES)),
    }
    return {name: digest_of(part)[:16] for name, part in parts.items()}


def _row(variant: Variant, plain: Variant, load: Load, journal: Journal) -> Row:
    name, execution = variant.name + load.suffix, journal.executions[variant.name]
    facts = execution | {"deviations": tuple(execution["deviations"])}
    for draft in () if variant.current else variant.drafts:  # `current` has no row without it
        facts |= {"draft_fold": variant.techniques.draft_fold, "draft_size_bytes": draft.size_bytes}
        facts["undrafted"] = variant.with_only(LOSSY).name + load.suffix
    return Row.unscored(
        **facts,
        name=name,
        model=variant.model.name,
        baseline=variant.baseline and variant.baseline + load.suffix,
        plain=plain.name + load.suffix,
        candidate=variant.candidate,
        current=variant.current,
        techniques=variant.settings,
        pruned=round(share_pruned(_shape(variant)), 3) if variant.pruned else None,
        unpruned=variant.unpruned and variant.unpruned + load.suffix,
        batch_size=load.batch_size,
        concurrency=load.concurrency,
        serve_command=runtime_of(variant).serve_command(variant) if variant.timed else None,
        weights_digest=variant.model.digest,
        size_bytes=_size_bytes(variant),
        float16_bytes=None if variant.opaque else variant.checkpoint.float16_bytes,
        peak_memory_bytes=journal.peaks.get(name),
        estimated_floor_ms=_floor_ms(variant, [line for line in journal.lines if line.variant == name]),
        place=variant.place,
    )


def _shape(variant: Variant) -> Shape:
    """As it is computed."""
    return variant.checkpoint.pruned_shape if runtime_of(variant).skips_zeros else variant.checkpoint.shape


def _size_bytes(variant: Variant) -> int | None:
    if isinstance(variant.model, Endpoint) or variant.quantization:  # weights that are rounded at load have no file
        return None
    if isinstance(runtime := runtime_of(variant), Exporter):
        return open_checkpoint(runtime.bundle(variant.checkpoint)).size_bytes
    return variant.model.size_bytes


def _floor_ms(variant: Variant, lines: Sequence[Line]) -> float | None:
    """The mean for the calls that a row really made, with the tokens that it really wrote."""
    # The estimate knows nothing of other projects' kernels.
    if variant.opaque or not variant.timed or runtime_of(variant).own_format or variant.scheme not in KNOWN_SCHEMES:
        return None
    if variant.settings.keys() - {"fold"}:  # nor of the other techniques
        return None
    calls, floors = defaultdict(list), []
    for line in lines:
        if line.windows and line.latency_ms is not None:
            calls[line.call].append(line)
    for call in calls.values():
        windows = sum(line.windows for line in call)
        samples = round(sum(line.seconds for line in call) / windows * SAMPLE_RATE)
        frames = len(lay_out(samples, variant.techniques.fold).positions)
        if not (hardware := hardware_of(variant.device, variant.threads)):
            return None
        steps = [(line.generated_tokens or 0) // line.windows + 1 for line in call]
        parts = stages(_shape(variant), variant.scheme, hardware, len(call), steps, frames)
        floors.append(sum(part.floor_ms for part in parts) * windows / len(call))
    return sum(floors) / len(floors) if floors else None


def has_other_weights(variant: Variant, baseline: Variant) -> bool:
    """By its record or, for a checkpoint that someone else made, by weights that no recipe changes."""
    if not variant.candidate or variant.opaque or baseline.opaque:
        return False
    model, base = variant.checkpoint, baseline.checkpoint
    if "unknown" in (model.scheme, base.scheme):
        return False
    ours, theirs = (each.digest if each.scheme == FLOAT else each.provenance.base_digest for each in (model, base))
    if ours and theirs:
        return ours != theirs
    samples = model.encoder_sample, base.encoder_sample
    # The tolerance is for a copy in bfloat16.
    return model.shape != base.shape or (all(samples) and not np.allclose(*samples, rtol=2**-7, atol=1e-6))
