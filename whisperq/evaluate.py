"""The `evaluate` job: variants side by side on the same clips, each with a verdict."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.data.clip import ClipSet
from whisperq.data.selection import selecting
from whisperq.data.sources import check_sources
from whisperq.errors import InputError, check_positive
from whisperq.evaluation.cards import card_for
from whisperq.evaluation.cluster import Cluster
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.judging import Run, Terms, judge
from whisperq.evaluation.loads import Load, plan_loads
from whisperq.evaluation.measuring import measure
from whisperq.evaluation.placement import Placement
from whisperq.evaluation.reasons import overhead_bound
from whisperq.evaluation.remote import Parcel
from whisperq.evaluation.report import Data, Line, Report, Subject
from whisperq.evaluation.roofline import mean_floor_ms
from whisperq.evaluation.variants import Spec, Variant, plan_variants
from whisperq.files import PathLike
from whisperq.machine import cpu_features, cpu_name, gpu_name, package_versions
from whisperq.progress import log
from whisperq.reporting.folder import check_report_folder, write_reports
from whisperq.runtimes.server import Endpoint
from whisperq.runtimes.settings import RUNTIMES, Settings
from whisperq.staging import sole_writer

_COMMON_SHARE = 0.1


def evaluate(
    baseline: PathLike,
    *candidates: PathLike | Sequence[PathLike],
    data: PathLike,
    out: PathLike,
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
    batch_size: int | Iterable[int] = 1,
    concurrency: int | Iterable[int] = 1,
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
    """Each model is `[NAME=]MODEL[,runtime=R][,quantization=fp8][,served-model=M]`, where MODEL may be a URL.

    Candidates may be given one by one, or as a list.
    """
    check_positive(limit=limit)
    check_sources(evaluation=data)
    terms = Terms(max_wer_increase, max_disagreement, price_per_hour)
    check_report_folder(Path(out), overwrite)
    listed = [model for item in candidates for model in ([item] if isinstance(item, str | os.PathLike) else item)]
    specs = [Spec.parse(model, base_model) for model in (baseline, *listed)]
    loads = plan_loads(batch_size, concurrency, served=[spec.served for spec in specs])
    asked = Placement.of(runtime, device, threads, fold, draft, draft_fold, loads[-1].batch_size, runtime_python)
    specs, settings = asked.place(specs)
    cluster = Cluster.of(ray, timed_clips, any(spec.served for spec in specs))
    with (
        sole_writer(Path(out)),
        selecting(seed, language, text_column=text_column, audio_column=audio_column, skip_bad=skip_bad) as select,
    ):
        check_report_folder(Path(out), overwrite)  # again, since another run may have just finished
        clips = select.evaluation(data, limit)
        for spec in specs:
            if isinstance(spec.model, Checkpoint):
                check_languages(spec.model, clips)
        if specs[0].served and not all(clip.language for clip in clips.clips):
            raise InputError("A server does not say which language it heard, and scoring needs it. Pass --language.")
        if (most := loads[-1].concurrency or 1) > len(clips.clips):
            raise InputError(f"{len(clips.clips)} clips cannot keep {most} requests in flight. Lower --concurrency.")
        return evaluate_clips(specs, settings, clips, loads, terms, seed, Path(out), overwrite, cluster)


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
    loads: Sequence[Load],
    terms: Terms,
    seed: int,
    out: Path,
    overwrite: bool = False,
    cluster: Cluster | None = None,
) -> Report:
    given = [clip.language for clip in clips.clips if clip.language]
    notes = [*clips.notes, *_data_warnings(specs, clips), *_language_warnings(specs, given)]
    variants = plan_variants(specs, settings)
    environment = _environment(settings)
    with Journal(out, _inputs(variants, clips, loads, seed, environment), overwrite) as journal:
        measured = measure(variants, clips.clips, loads, seed, journal, cluster)
    lines = journal.lines
    if not given:
        heard = [line.language for line in lines if line.variant == measured[0][1].name and line.language]
        notes += _language_warnings(specs, heard)
    subjects = [
        replace(
            subject,
            estimated_floor_ms=_floor_ms(subject, variant, lines),
            calibration_overlap=_calibration_overlap(variant.model, clips),
        )
        for variant, subject in measured
    ]
    amount = len(clips.clips), round(clips.seconds, 2)
    data = Data(clips.source, *amount, clips.fingerprint, clips.synthetic, tuple(notes), clips.hub_id, clips.skipped)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    report = judge(Run(created, seed, environment, data, subjects, lines), terms)
    write_reports([report], out)
    journal.finish()
    if bound := [row.name for row in report.variants if overhead_bound(row)]:
        log.warning("Bound by overhead, and not by the hardware: %s.", ", ".join(bound))
    return report


def _inputs(
    variants: Sequence[Variant], clips: ClipSet, loads: Sequence[Load], seed: int, environment: dict[str, Any]
) -> dict[str, str]:
    """All that a line depends on. Budgets and prices are not among it, so a resumed run may change them."""

    def identity(model: Checkpoint | Endpoint) -> str:
        return model.digest if isinstance(model, Endpoint) else repr(Parcel.of(model).digests)

    models = [variant.model for variant in variants]
    models += [open_checkpoint(draft) for variant in variants if (draft := variant.settings.draft)]
    parts = {
        "the models": list(dict.fromkeys(map(identity, models))),
        "the audio or its transcripts": (clips.fingerprint, [clip.speaker for clip in clips.clips]),
        "the settings": ([(each.name, replace(each.settings, draft=None)) for each in variants], loads, seed),
        "the machine or its packages": (environment, os.environ.get("WHISPERQ_ACTIVATION_BITS")),
    }
    return {name: hashlib.sha256(repr(part).encode()).hexdigest()[:16] for name, part in parts.items()}


def _floor_ms(subject: Subject, variant: Variant, lines: Sequence[Line]) -> float | None:
    if not (variant.native and isinstance(variant.model, Checkpoint)):
        return None
    if subject.draft or RUNTIMES[subject.runtime].extra:  # the model behind it knows neither drafts nor those kernels
        return None
    card = card_for(variant.settings.device, variant.settings.threads)
    own = [line for line in lines if line.variant == subject.name]
    return mean_floor_ms(variant.model.shape, card, subject, own) if card else None


def _calibration(model: Checkpoint | Endpoint) -> dict[str, Any]:
    return (model.provenance.get("calibration") if isinstance(model, Checkpoint) else None) or {}


def _calibration_overlap(model: Checkpoint | Endpoint, clips: ClipSet) -> int:
    heard = set(_calibration(model).get("recordings", ()))
    heard |= set(model.record.get("head_recordings", ()) if isinstance(model, Checkpoint) else ())
    return len({clip.recording.digest for clip in clips.clips} & heard)


def _language_warnings(specs: Sequence[Spec], languages: Sequence[str]) -> list[str]:
    """`languages` has one entry a clip. A rare one is left out, since it may only be misheard."""
    common = {code for code, clips in Counter(languages).items() if clips >= _COMMON_SHARE * len(languages)}
    names: dict[tuple[str, ...], list[str]] = {}
    for spec in specs:
        if (tuned := tuple(_calibration(spec.model).get("languages", ()))) and common - set(tuned):
            names.setdefault(tuned, []).append(spec.name or spec.model.name)
    warnings = [
        f"{', '.join(models)}: calibrated in {', '.join(tuned)}, and evaluated in {', '.join(sorted(common))}. "
        "Calibrating in the language that you serve may lose less."
        for tuned, models in names.items()
    ]
    for warning in warnings:
        log.warning(warning)
    return warnings


def _data_warnings(specs: Sequence[Spec], clips: ClipSet) -> list[str]:
    warnings = []
    for spec in specs:
        if shared := _calibration_overlap(spec.model, clips):
            warnings.append(
                f"{spec.name or spec.model.name} was calibrated on {shared} of these recordings. "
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
    local = [chosen for chosen in settings if chosen.runtime in RUNTIMES]
    versions = package_versions(
        *(name for chosen in local for name in RUNTIMES[chosen.runtime].packages), "numpy", "jiwer"
    )
    for chosen in local:
        if chosen.runtime == "vllm":  # it may live in another environment
            versions |= chosen.module.installed_versions(chosen)
    return {
        "cpu": cpu_name(),
        "cpu_features": cpu_features(),
        "gpu": next((gpu_name(chosen.device) for chosen in local if chosen.device.startswith("cuda")), None),
        "threads": settings[0].threads,
        "versions": versions,
    }
