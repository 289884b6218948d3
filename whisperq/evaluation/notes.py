"""What a reader has to know before trusting a report's figures."""

from collections import Counter
from collections.abc import Sequence

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import CalibrationRecord
from whisperq.data.clip import ClipSet
from whisperq.data.languages import UNSPACED
from whisperq.errors import InputError
from whisperq.evaluation.reasons import overhead_bound
from whisperq.evaluation.report import Data
from whisperq.runtimes import RUNTIMES, SERVER
from whisperq.runtimes.variant import Variant
from whisperq.scoring.rows import Line, Row
from whisperq.scoring.verdict import Scoring
from whisperq.system.progress import log


def notes_for(data: Data, scoring: Scoring, rows: Sequence[Row], lines: Sequence[Line]) -> tuple[str, ...]:
    notes = list(data.notes)
    if data.synthetic:
        notes.insert(0, "This speech is synthetic, and far easier than real audio. Decide on your own recordings.")
    if data.skipped:
        notes.append(f"{data.skipped:,} recording(s) could not be used, and were left out for every variant.")
    if sampled := [row.timed_clips for row in rows if row.timed_clips and row.timed_clips < data.clips]:
        notes.append(
            f"Times come from {min(sampled):,} of the {data.clips:,} clips, on one machine. A cluster did the rest."
        )
    if scoring.metric == "disagreement":
        notes.append("There are no transcripts, so the score is disagreement with the baseline's text. It is not WER.")
    if unscored := data.clips - scoring.clips:
        notes.append(f"{unscored} clip(s) have no transcript. They were timed, and are not in the error rate.")
    unspaced = [code for code in scoring.languages if code in UNSPACED]
    if unspaced and len(unspaced) < len(scoring.languages):
        notes.append(f"In {', '.join(unspaced)}, each character counts as one word.")
    if {"zh", "yue"} & set(unspaced):
        notes.append("Whisper writes both Simplified and Traditional characters. The other form counts as an error.")
    used = [runtime for runtime in (*RUNTIMES.values(), SERVER) if any(row.runtime == runtime.name for row in rows)]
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
    elif rows[1:] and scoring.clips >= 30 and not any(row.failures.runaway for row in rows):
        # The rule of three
        notes.append(f"No clip ran away. A runaway rarer than 1 in {data.clips // 3} clips could have gone unseen.")
    return tuple(notes)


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
    heard |= set() if variant.served else set(variant.checkpoint.record.head_recordings or ())
    return len({clip.recording.digest for clip in clips.clips} & heard)


def _calibration(variant: Variant) -> CalibrationRecord | None:
    return None if variant.served else variant.checkpoint.provenance.calibration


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
        if shared := calibration_overlap(variant, clips):
            warnings.append(
                f"{variant.label} was calibrated on {shared} of these recordings. "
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
