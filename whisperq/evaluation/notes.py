"""What is noticed about the data and the models while an evaluation runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whisperq.checkpoint import FLOAT, Checkpoint
from whisperq.checkpoint.record import CalibrationRecord
from whisperq.data.clip import ClipSet
from whisperq.errors import InputError
from whisperq.runtimes.variant import Variant
from whisperq.scoring.accuracy import Comparison
from whisperq.scoring.references import Fit
from whisperq.scoring.rows import Line
from whisperq.system.progress import log


def retry_notes(lines: Sequence[Line]) -> list[str]:
    retries = sum(line.retries for line in lines)
    return [f"{retries} request(s) failed and were sent again. Neither they nor the waits are in the times."] * bool(
        retries
    )


def transcript_notes(baseline: Comparison, fit: Fit) -> list[str]:
    """These name clips, and so are never published."""
    notes = [f"There is no verdict. {fit.unusable}"] if fit.unusable else []
    for clip, other in list(fit.misplaced.items())[:1]:
        notes.append(
            f"In {len(fit.misplaced):,} clip(s), the baseline heard another clip's transcript. "
            f"For example, what is said in {clip} is written for {other}."
        )
    lines = (pair.after for pair in baseline.pairs)
    if blank := [line.clip for line in lines if line.reference == "" and not line.silent]:
        notes.append(
            f"{len(blank)} clip(s), such as {blank[0]}, have sound and an empty transcript. They are scored as holding "
            "no speech, so every word written for them is an error."
        )
    return notes


_COMMON_SHARE = 0.1


def check_languages(checkpoint: Checkpoint, clips: ClipSet) -> None:
    for language, clip in {clip.language: clip for clip in reversed(clips.clips)}.items():
        try:
            checkpoint.vocabulary.language(language)
        except InputError as error:
            raise InputError(f"{checkpoint.name} cannot take {clip.id}. {error}") from error


def without_calibration_audio(clips: ClipSet, variants: Sequence[Variant]) -> ClipSet:
    """A model looks better than it is on the audio that it was calibrated on."""
    heard: set[str] = set()
    for variant in (each for each in variants if not each.opaque):
        heard.update(variant.checkpoint.record.head_recordings or ())
        heard.update(calibration.recordings or () if (calibration := _calibration(variant)) else ())
    kept = tuple(clip for clip in clips.clips if clip.recording.digest not in heard)
    if not kept:
        raise InputError(
            f"A model was calibrated on all of {clips.source}, which flatters it. Give other audio as --data."
        )
    if not (count := len(clips.clips) - len(kept)):
        return clips
    log.info(note := f"{count:,} clip(s) are left out, since a model was calibrated on them.")
    return replace(clips, clips=kept, notes=(*clips.notes, note))


def _calibration(variant: Variant) -> CalibrationRecord | None:
    return None if variant.opaque else variant.checkpoint.provenance.calibration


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


def language_warnings(variants: Sequence[Variant], languages: Sequence[str]) -> list[str]:
    """`languages` has one entry a clip. A rare one is left out, since it may only be misheard."""
    common = {code for code, clips in Counter(languages).items() if clips >= _COMMON_SHARE * len(languages)}
    names: dict[tuple[str, ...], list[str]] = {}
    for variant in variants:
        if (tuned := _calibration(variant)) and tuned.languages and common - set(tuned.languages):
            names.setdefault(tuple(tuned.languages), []).append(variant.label)
    warnings = [
        f"{', '.join(models)}: calibrated in {', '.join(tuned)}, and evaluated in {', '.join(sorted(common))}. "
        "Calibrating in the language that you serve may lose less."
        for tuned, models in names.items()
    ]
    for warning in warnings:
        log.warning(warning)
    return warnings


def data_warnings(variants: Sequence[Variant], clips: ClipSet) -> list[str]:
    warnings = []
    for variant in variants:
        vocabulary = None if variant.opaque else variant.checkpoint.vocabulary
        if vocabulary and vocabulary.default_task == "translate":
            warnings.append(
                f"{variant.label} was saved to translate, so it writes English, and the transcripts should be English. "
                'To measure it transcribing, set "task" to "transcribe" in its generation_config.json.'
            )
        if vocabulary and vocabulary.default_language and not all(clip.language for clip in clips.clips):
            warnings.append(
                f"{variant.label} was saved with the language '{vocabulary.default_language}', which it uses for the "
                "clips that name none. For another, pass --language."
            )
    for warning in warnings:
        log.warning(warning)
    return warnings
