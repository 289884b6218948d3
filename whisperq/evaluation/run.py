"""One evaluation: from placed models and clips to a judged report."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import ENCODER_POSITIONS
from whisperq.data.clip import ClipSet
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.judge import score_run
from whisperq.evaluation.loads import Load, Workload
from whisperq.evaluation.notes import calibration_overlap, data_warnings, language_warnings
from whisperq.evaluation.plan import plan_rows
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.evaluation.ray.worker import ModelFiles
from whisperq.evaluation.reasons import overhead_bound
from whisperq.evaluation.report import Data, Report
from whisperq.evaluation.runner import measure
from whisperq.evaluation.worker import to_message
from whisperq.roofline.floor import KNOWN_SCHEMES, stages
from whisperq.roofline.hardware import hardware_of
from whisperq.runtimes import Endpoint, Variant, runtime_of, served_files
from whisperq.scoring.rows import Line, Row
from whisperq.system.cache import digest_of
from whisperq.system.machine import cpu_features, cpu_name, gpu_name, package_versions
from whisperq.system.progress import log


def run_evaluation(
    models: Sequence[Variant], workload: Workload, out: Path, overwrite: bool = False, cluster: Cluster | None = None
) -> Report:
    """The rows have no verdicts yet. The lines stay in `out`, marked as unfinished until the report is saved."""
    clips = workload.data
    given = [clip.language for clip in clips.clips if clip.language]
    notes = [*clips.notes, *data_warnings(models, clips), *language_warnings(models, given)]
    variants, environment = plan_rows(models), _environment(models)
    with Journal(out, _inputs(variants, workload, environment), overwrite) as journal:
        measure(variants, workload, journal, cluster)
    rows = [_row(variant, variants[0], load, journal, clips) for load in workload.loads for variant in variants]
    if not given:
        heard = [line.language for line in journal.lines if line.variant == rows[0].name and line.language]
        notes += language_warnings(models, heard)
    amount = len(clips.clips), round(clips.seconds, 2)
    data = Data(clips.source, *amount, clips.fingerprint, clips.synthetic, tuple(notes), clips.hub_id, clips.skipped)
    report = score_run(rows, journal.lines, data, environment, workload.seed)
    if bound := [row.name for row in report.variants if overhead_bound(row)]:
        log.warning("Bound by overhead, and not by the hardware: %s.", ", ".join(bound))
    return report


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


def _inputs(variants: Sequence[Variant], workload: Workload, environment: dict[str, Any]) -> dict[str, str]:
    """All that a line depends on. Budgets and prices are not among it, so a resumed run may change them."""

    def settings(variant: Variant) -> object:
        options = [getattr(technique, each.name) for technique in variant.techniques for each in technique.options()]
        return variant.name, to_message(variant)["plain"], options

    models = {id(model): model for variant in variants for model in (variant.model, *variant.helpers)}.values()
    parts = {
        "the models": [
            model.digest if isinstance(model, Endpoint) else ModelFiles.of(model).digests for model in models
        ],
        "the audio or its transcripts": (workload.data.fingerprint, [clip.speaker for clip in workload.data.clips]),
        "the settings": (list(map(settings, variants)), workload.loads, workload.seed),
        "the machine or its packages": (environment, os.environ.get("WHISPERQ_ACTIVATION_BITS")),
    }
    return {name: digest_of(part)[:16] for name, part in parts.items()}


def _row(variant: Variant, plain: Variant, load: Load, journal: Journal, clips: ClipSet) -> Row:
    name, execution = variant.name + load.suffix, journal.executions[variant.name]
    facts = execution | {"deviations": tuple(execution["deviations"])}
    for technique in variant.techniques:
        others = tuple(other for other in variant.techniques if other is not technique)
        facts |= technique.row_fields(replace(variant, techniques=others).name + load.suffix)
    return Row.unscored(
        **facts,
        name=name,
        model=variant.model.name,
        baseline=variant.baseline and variant.baseline + load.suffix,
        plain=plain.name + load.suffix,
        candidate=variant.candidate,
        techniques=variant.settings,
        batch_size=load.batch_size,
        concurrency=load.concurrency if variant.served else None,
        serve_command=runtime_of(variant).serve_command(variant) if variant.timed else None,
        weights_digest=variant.model.digest,
        # Weights that are rounded at load have no file.
        size_bytes=None if variant.served or variant.quantization else served_files(variant).size_bytes,
        float16_bytes=None if variant.served else variant.checkpoint.float16_bytes,
        peak_memory_bytes=journal.peaks.get(name),
        estimated_floor_ms=_floor_ms(variant, [line for line in journal.lines if line.variant == name]),
        calibration_overlap=calibration_overlap(variant, clips),
    )


def _floor_ms(variant: Variant, lines: Sequence[Line]) -> float | None:
    """The mean for the calls that a row really made, with the tokens that it really wrote."""
    # The estimate knows nothing of other projects' kernels.
    if variant.served or not variant.timed or runtime_of(variant).own_format or variant.scheme not in KNOWN_SCHEMES:
        return None
    calls, floors = defaultdict(list), []
    for line in lines:
        if line.windows and line.latency_ms is not None:
            calls[line.call].append(line)
    for call in calls.values():
        windows = sum(line.windows for line in call)
        samples = round(sum(line.seconds for line in call) / windows * SAMPLE_RATE)
        frames = min([ENCODER_POSITIONS, *(each.encoder_frames(samples) or 0 for each in variant.techniques)])
        if not (frames and (hardware := hardware_of(variant.device, variant.threads))):
            return None
        steps = [(line.generated_tokens or 0) // line.windows + 1 for line in call]
        parts = stages(variant.checkpoint.shape, variant.scheme, hardware, len(call), steps, frames)
        floors.append(sum(part.floor_ms for part in parts) * windows / len(call))
    return sum(floors) / len(floors) if floors else None
