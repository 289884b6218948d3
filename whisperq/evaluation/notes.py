"""What a reader has to know before trusting a report's figures."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from whisperq.checkpoint import FLOAT, Checkpoint
from whisperq.checkpoint.record import CalibrationRecord
from whisperq.data.clip import ClipSet
from whisperq.data.languages import UNSPACED
from whisperq.errors import InputError
from whisperq.evaluation.reasons import overhead_bound
from whisperq.evaluation.report import Data
from whisperq.evaluation.standing import on_top_of
from whisperq.runtimes import ALL_RUNTIMES
from whisperq.runtimes.variant import Variant
from whisperq.scoring.accuracy import Comparison
from whisperq.scoring.proof import Allowance
from whisperq.scoring.references import Fit
from whisperq.scoring.rows import Line, Row
from whisperq.scoring.verdict import MIN_CLIPS, Scoring
from whisperq.system.progress import log


def notes_for(data: Data, scoring: Scoring, rows: Sequence[Row], lines: Sequence[Line]) -> tuple[str, ...]:
    notes = list(data.notes)
    if data.synthetic:
        notes.insert(0, "This speech is synthetic, and far easier than real audio. Decide on your own recordings.")
    if data.skipped:
        notes.append(f"{data.skipped:,} recording(s) could not be used, and were left out for every variant.")
    if sampled := [row.timed_clips for row in rows if row.timed_clips and row.timed_clips < data.clips]:
        counts = " to ".join(
            f"{count:,}" for count in sorted({min(sampled), max(row.timed_clips or 0 for row in rows)})
        )
        notes.append(
            f"Times come from {counts} of the {data.clips:,} clips, on one machine. The rest were only scored."
        )
    for row in rows:
        if row.other_weights and row.techniques == on_top_of(row) and row.plain == rows[0].name:
            notes.append(
                f"{row.name} was not made from the baseline, but from other weights. Its gain or loss is not "
                "quantization's alone: to measure that, give the model that it came from as the baseline."
            )
        if row.current and row.plain == rows[0].name:
            notes.append(
                f"{row.name} is {row.model}, in {'; '.join((f'{row.runtime} ({row.device})', *row.deviations))}."
            )
    if scoring.metric == "disagreement":
        notes.append("There are no transcripts, so the score is disagreement with the baseline's text. It is not WER.")
    if unscored := data.clips - scoring.clips:
        notes.append(
            f"{unscored:,} clip(s) have no transcript, and are not in the error rates. In the change, each counts for "
            "as much as its two texts differ, either way, which widens the interval."
        )
    unspaced = [code for code in scoring.languages if code in UNSPACED]
    if unspaced and len(unspaced) < len(scoring.languages):
        notes.append(
            f"In {', '.join(unspaced)}, each character counts as one word. So does a number, or a word in a script "
            "with spaces."
        )
    used = [runtime for runtime in ALL_RUNTIMES.values() if any(row.runtime == runtime.name for row in rows)]
    notes += [runtime.note for runtime in used if runtime.note]
    guarded = {runtime.name for runtime in used if runtime.guards_loops}
    if retries := sum(line.retries for line in lines):
        notes.append(f"{retries} request(s) failed and were sent again. Neither they nor the waits are in the times.")
    if (largest := max(row.batch_size for row in rows)) > data.clips:
        notes.append(f"There are only {data.clips} clips, so no batch reached {largest}.")
    if bound := [row.name for row in rows if overhead_bound(row)]:
        notes.append(
            f"Bound by overhead, by an estimate from the hardware's peak rates: {', '.join(bound)}. "
            "Most of that time is neither arithmetic nor memory traffic, and quantization cannot shorten it."
        )
    if any(row.failures.runaway and row.runtime in guarded for row in rows):
        notes.append("The repetition guard cuts loops short here. Served without one, they cost more words and time.")
    elif rows[1:] and data.clips >= MIN_CLIPS and not any(row.failures.runaway for row in rows):
        one_in = int(data.clips / Allowance().missed_runaways)
        notes.append(f"No clip ran away. A runaway rarer than 1 in {one_in:,} clips could have gone unseen.")
    return tuple(notes)


def kernel_notes(rows: Sequence[Row], environment: Mapping[str, Any]) -> list[str]:
    in_float32 = {runtime.name for runtime in ALL_RUNTIMES.values() if runtime.steps}
    baselines = [row for row in rows if (row.scheme, row.device) == (FLOAT, "cpu") and row.runtime in in_float32]
    quantized = any(row.scheme not in (FLOAT, "unknown") for row in rows)
    if not (baselines and quantized and {"avx512_bf16", "bf16"} & set(environment.get("cpu_features") or ())):
        return []
    return [
        "This CPU has bfloat16 instructions, which the float rows do not use: they compute in float32. A program that "
        "uses them, such as OpenVINO, may run the float model faster, and quantization would gain less against it."
    ]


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


def calibration_overlap(variant: Variant, clips: ClipSet) -> int:
    """How many of the recordings its weights were tuned on."""
    heard = set(calibration.recordings or ()) if (calibration := _calibration(variant)) else set()
    heard |= set() if variant.opaque else set(variant.checkpoint.record.head_recordings or ())
    return len({clip.recording.digest for clip in clips.clips} & heard)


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
        if (tuned := _calibration(variant)) and common - set(tuned.languages):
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
        if shared := calibration_overlap(variant, clips):
            warnings.append(
                f"{variant.label} was calibrated on {shared} of these recordings. "
                "That overlap flatters it: evaluate on other audio."
            )
    for warning in warnings:
        log.warning(warning)
    return warnings
