"""What a reader has to know before trusting a report's figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from whisperq.checkpoint import FLOAT
from whisperq.data.languages import UNSPACED
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.results import Results
from whisperq.reporting.reasons import overhead_bound
from whisperq.reporting.report import Report
from whisperq.runtimes import ALL_RUNTIMES, Variant
from whisperq.runtimes.onnx.deviations import BFLOAT
from whisperq.scoring.proof import STRETCH_SECONDS
from whisperq.scoring.references import blanks_with_speech
from whisperq.scoring.rows import Line, Row

_COMMON_SHARE = 0.1  # of the clips; a rarer language may only be misheard


def about_the_models(variants: Sequence[Variant], workload: Workload) -> Iterator[str]:
    """Known before the run."""
    detects = not all(clip.language for clip in workload.data.clips)
    for variant in variants:
        if variant.opaque:
            if workload.languages and detects:
                yield f"--languages does not reach {variant.label}, which detects among all its languages."
            continue
        vocabulary, stored = variant.checkpoint.vocabulary, variant.checkpoint.record.stored
        if vocabulary.default_task == "translate":
            yield (
                f"{variant.label} was saved to translate, so it writes English, and the transcripts should be English. "
                'To measure it transcribing, set "task" to "transcribe" in its generation_config.json.'
            )
        if vocabulary.default_language and detects:
            yield (
                f"{variant.label} was saved with the language '{vocabulary.default_language}', which it uses for the "
                "clips that name none. For another, pass --language."
            )
        unused = {
            "prompt": stored.prompt not in (None, workload.prompt),
            "language": detects and stored.language,
            "languages": detects and stored.languages not in (None, list(workload.languages)),
        }
        if names := [name for name, is_unused in unused.items() if is_unused]:
            yield f"{variant.label} ran without its stored {' and '.join(names)}: every row gets the same."


def about_calibration(variants: Sequence[Variant], languages: Sequence[str]) -> Iterator[str]:
    """`languages` has one entry a clip."""
    common = {code for code, clips in Counter(languages).items() if clips >= _COMMON_SHARE * len(languages)}
    names: dict[tuple[str, ...], list[str]] = {}
    for variant in (each for each in variants if not each.opaque):
        if (tuned := variant.checkpoint.provenance.calibration) and tuned.languages and common - set(tuned.languages):
            names.setdefault(tuple(tuned.languages), []).append(variant.label)
    for own, models in names.items():
        yield (
            f"{', '.join(models)}: calibrated in {', '.join(own)}, and evaluated in {', '.join(sorted(common))}. "
            "Calibrating in the language that you serve may lose less."
        )


def about_the_lines(results: Results) -> Iterator[str]:
    """These name clips, and so are never published."""
    for clip, other in list(results.misplaced.items())[:1]:
        yield (
            f"In {len(results.misplaced):,} clip(s), the baseline heard another clip's transcript. "
            f"For example, what is said in {clip} is written for {other}."
        )
    lines = baseline_lines(results)
    if blank := {line.clip for line in lines if line.reference == "" and not line.silent} - blanks_with_speech(lines):
        yield (
            f"{len(blank)} clip(s), such as {min(blank)}, have sound and an empty transcript. They are scored as "
            "holding no speech, so every word written for them is an error."
        )
    if retries := sum(line.retries for line in results.lines):
        yield f"{retries} request(s) failed and were sent again. Neither they nor the waits are in the times."


def baseline_lines(results: Results) -> list[Line]:
    return [line for line in results.lines if line.variant == results.variants[0].name and not line.condition]


def notes_for(report: Report) -> list[str]:
    data, scoring, rows = report.data, report.scoring, report.variants
    notes = [f"There is no verdict. {scoring.unusable}"] * bool(scoring.unusable)
    notes += [f"{name} has no row, since its checkpoint was broken. {cause}" for name, cause in report.dropped.items()]
    notes += report.notes
    if sampled := [row.timed_clips for row in rows if row.timed_clips and row.timed_clips < data.clips]:
        counts = " to ".join(
            f"{count:,}" for count in sorted({min(sampled), max(row.timed_clips or 0 for row in rows)})
        )
        notes.append(
            f"Times come from {counts} of the {data.clips:,} clips, on one machine. The rest were only scored."
        )
    for row in rows:
        if row.other_weights and row.plain == rows[0].name:
            notes.append(
                f"{row.model or row.name} was not made from the baseline, but from other weights. Its gain or loss is "
                "not quantization's alone: to measure that, give the model that it came from as the baseline."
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
    if (largest := max(row.batch_size for row in rows)) > data.clips:
        notes.append(f"There are only {data.clips} clips, so no batch reached {largest}.")
    if bound := [row.name for row in rows if overhead_bound(row)]:
        notes.append(
            f"Bound by overhead, by an estimate from the hardware's peak rates: {', '.join(bound)}. "
            "Most of that time is neither arithmetic nor memory traffic, and quantization cannot shorten it."
        )
    if any(row.failures.runaway and row.runtime in guarded for row in rows):
        notes.append("The repetition guard cuts loops short here. Served without one, they cost more words and time.")
    if rarest := min((row.unseen_runaway_one_in or 0 for row in rows if row.accuracy == "holds"), default=0):
        minutes = rarest * STRETCH_SECONDS / 60
        notes.append(f"A runaway rarer than one in {minutes:,.0f} minutes of speech could have gone unseen.")
    return list(dict.fromkeys([*notes, *kernel_notes(rows, report.environment)]))


def kernel_notes(rows: Sequence[Row], environment: Mapping[str, Any]) -> list[str]:
    in_float32 = {runtime.name for runtime in ALL_RUNTIMES.values() if runtime.steps}
    baselines = [row for row in rows if (row.scheme, row.device) == (FLOAT, "cpu") and row.runtime in in_float32]
    baselines = [row for row in baselines if BFLOAT not in row.deviations]
    quantized = any(row.scheme not in (FLOAT, "unknown") for row in rows)
    if not (baselines and quantized and {"avx512_bf16", "bf16"} & set(environment.get("cpu_features") or ())):
        return []
    return [
        "This CPU has bfloat16 instructions, which the float rows do not use: they compute in float32. A program that "
        "uses them, such as OpenVINO, may run the float model faster, and quantization would gain less against it."
    ]
