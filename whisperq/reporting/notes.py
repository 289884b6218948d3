"""What a reader has to know before trusting a report's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from whisperq.checkpoint import FLOAT
from whisperq.data.languages import UNSPACED
from whisperq.evaluation.report import Report
from whisperq.reporting.reasons import overhead_bound
from whisperq.runtimes import ALL_RUNTIMES
from whisperq.runtimes.onnx.deviations import BFLOAT
from whisperq.scoring.rows import Row
from whisperq.scoring.stretches import STRETCH_SECONDS


def notes_for(report: Report) -> list[str]:
    data, scoring, rows, notes = report.data, report.scoring, report.variants, list(report.notes)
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
