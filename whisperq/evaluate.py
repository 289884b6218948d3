"""The `evaluate` job: variants side by side on the same clips, each with a verdict."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from whisperq.checkpoint import Checkpoint
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.errors import InputError, check_positive
from whisperq.evaluation.judging import Budgets, Run, judge
from whisperq.evaluation.measuring import measure
from whisperq.evaluation.report import Data, Report
from whisperq.evaluation.variants import Spec, batch_sizes, plan_variants
from whisperq.files import PathLike
from whisperq.machine import cpu_features, cpu_name, gpu_name, package_versions
from whisperq.progress import log
from whisperq.reporting.folder import check_report_folder, open_journal, write_report
from whisperq.runtimes.settings import RUNTIMES, Settings, choose_settings


def evaluate(
    baseline: PathLike,
    *candidates: PathLike | Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    limit: int | None = None,
    language: str | None = None,
    runtime: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    batch_size: int | Iterable[int] = 1,
    fold: int | None = None,
    max_wer_increase: float | None = None,
    max_disagreement: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Report:
    """Each model is `[NAME=]MODEL[,runtime=R]`. Candidates may be given one by one, or as a list."""
    check_positive(limit=limit)
    sizes, budgets = batch_sizes(batch_size), Budgets(max_wer_increase, max_disagreement)
    check_report_folder(Path(out), overwrite)
    listed = [model for item in candidates for model in ([item] if isinstance(item, str | os.PathLike) else item)]
    specs = [Spec.parse(model) for model in (baseline, *listed)]
    settings = [
        choose_settings(spec.checkpoint, spec.runtime or runtime, device, threads, fold, timed=True) for spec in specs
    ]
    with selecting(seed, language) as select:
        clips = select.evaluation(data, limit)
        for spec in specs:
            check_languages(spec.checkpoint, clips)
        return evaluate_clips(specs, settings, clips, sizes, budgets, seed, Path(out))


def check_languages(checkpoint: Checkpoint, clips: ClipSet) -> None:
    for language, clip in {clip.language: clip for clip in reversed(clips.clips)}.items():
        try:
            checkpoint.vocabulary.language(language)
        except InputError as error:
            raise InputError(f"{checkpoint.name} cannot take {clip.id}. {error}") from error


def evaluate_clips(
    specs: Sequence[Spec],
    settings: Sequence[Settings],
    clips: ClipSet,
    sizes: Sequence[int],
    budgets: Budgets,
    seed: int,
    out: Path,
) -> Report:
    notes = (*clips.notes, *_data_warnings(specs, clips))
    variants = plan_variants(specs, settings)
    with open_journal(out) as journal:
        subjects, lines = measure(variants, clips.clips, sizes, seed, journal)
    data = Data(clips.source, len(clips.clips), round(clips.seconds, 2), clips.fingerprint, clips.synthetic, notes)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    report = judge(Run(created, seed, _environment(settings), data, subjects, lines), budgets)
    write_report(report, out)
    return report


def _data_warnings(specs: Sequence[Spec], clips: ClipSet) -> list[str]:
    warnings = []
    recordings = {clip.recording.digest for clip in clips.clips}
    for spec in specs:
        record = spec.checkpoint.record
        calibration = (record.get("checkpoint") or record).get("calibration") or {}
        if shared := recordings & set(calibration.get("recordings", ())):
            warnings.append(
                f"{spec.name or spec.checkpoint.name} was calibrated on {len(shared)} of these recordings. "
                "That overlap flatters it: evaluate on other audio."
            )
    if blank := [clip.id for clip in clips.clips if clip.text == "" and not clip.silent]:
        warnings.append(
            f"{len(blank)} clip(s), such as {blank[0]}, have sound and an empty transcript. They are scored as holding "
            "no speech, so every word written for them is an error."
        )
    for warning in warnings:
        log.warning(warning)
    return warnings


def _environment(settings: Sequence[Settings]) -> dict[str, Any]:
    packages = dict.fromkeys(name for chosen in settings for name in RUNTIMES[chosen.runtime].packages)
    return {
        "cpu": cpu_name(),
        "cpu_features": cpu_features(),
        "gpu": gpu_name() if any(chosen.device.startswith("cuda") for chosen in settings) else None,
        "threads": settings[0].threads,
        "versions": package_versions(*packages, "numpy", "jiwer"),
    }
