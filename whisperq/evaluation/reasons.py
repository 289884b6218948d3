"""A row's verdict, in plain words."""

from dataclasses import fields
from math import ceil, log10

from whisperq.evaluation.standing import clips_needed, has_enough_text, same_run
from whisperq.roofline.floor import OVERHEAD_FACTOR
from whisperq.scoring.rows import Failures, JudgedSlice, Row
from whisperq.scoring.verdict import FASTER, MIN_CLIPS, MIN_WORDS, SLOWER, Scoring, is_smaller
from whisperq.system.tables import with_interval
from whisperq.techniques.table import TECHNIQUES, techniques_of

METRIC_NAMES = {"wer": "WER", "cer": "CER", "disagreement": "disagreement"}
FAILURE_NAMES = {
    "empty": "empty output",
    "runaway": "runaway loop",
    "changed_language": "changed language",
    "invented_on_silence": "text invented on silence",
}
_TOO_MANY_CLIPS = 100_000
_TRANSCRIPTS_PAY = 10  # where it would take this many times the clips to do without
_SLICES_NAMED = 3


def overhead_bound(row: Row) -> bool:
    floor = row.estimated_floor_ms
    return bool(floor and row.latency_ms and row.latency_ms.mean > OVERHEAD_FACTOR * floor)


def explain_baseline(row: Row) -> str:
    parts = ["The others are held against it."]
    if shares := _shares(row):
        parts = [f"The encoder is {shares['encoder']:.0%} of its time, the decoder {shares['decoder']:.0%}."]
    if row.estimated_floor_ms:
        parts.append(f"Its estimated floor on this hardware is {row.estimated_floor_ms:,.1f} ms.")
    return " ".join(parts)


def _headroom(row: Row, baseline: Row) -> str:
    """What the hardware allows, where that explains the result."""
    before, after = baseline.estimated_floor_ms, row.estimated_floor_ms
    if not (before and after and baseline.latency_ms) or row.scheme == baseline.scheme or row.other_weights:
        return ""
    if row.speed == "faster" and not overhead_bound(baseline):
        return ""
    text = (
        f"By estimate, {cause_of_gain(row, baseline)} lowers the hardware's floor from {before:,.1f} to "
        f"{after:,.1f} ms, against the {baseline.latency_ms.mean:,.0f} ms that {baseline.name} takes"
    )
    return f"{text}: the rest is overhead, which quantization cannot touch." if overhead_bound(baseline) else f"{text}."


def explain(row: Row, baseline: Row, plain: Row, scoring: Scoring) -> str:
    speed, accuracy = _speed(row, baseline, plain), _accuracy(row, plain, scoring)
    remarks = [technique.remarks(row) for technique in techniques_of(row)]
    parts = (accuracy, speed, *remarks) if row.accuracy == "hurts" else (speed, *remarks, accuracy)
    return " ".join(part for part in (*parts, _size(row, baseline)) if part)


def cause_of_gain(row: Row, baseline: Row) -> str:
    """What sets the row apart from its baseline, so that a gain is credited to the right thing."""
    if row.current:
        return "what you run today"
    if row.other_weights:
        return "this other model"
    if row.scheme != baseline.scheme and row.scheme not in ("float", "unknown"):
        return "the mixed scheme" if row.scheme == "mixed" else row.scheme.upper()
    if others := [each for each in TECHNIQUES if row.techniques.get(each.name) != baseline.techniques.get(each.name)]:
        return " with ".join(technique.noun for technique in others)
    if (row.runtime, row.device) != (baseline.runtime, baseline.device):
        return f"the {row.runtime} runtime"
    return "the other server" if row.served else "this model"


def _speed(row: Row, baseline: Row, plain: Row) -> str:
    if row.kernels == "emulated":
        needs = "an H100, H200 or L4" if "fp8" in row.scheme else "another runtime, such as onnx or vllm"
        return f"Not timed: {row.runtime} computes {row.scheme.upper()} in float here. Its speed needs {needs}."
    if same_run(row, baseline):
        return f"These are the same weights and settings as {baseline.name}, so any difference in time is noise."
    if row.speedup is None:
        return f"No speed-up can be given, since {baseline.name} is emulated and was not timed."
    if row.speedup_ci is None:
        return "One call gives no interval for the speed. Use more clips, or a smaller batch."
    low, high = row.speedup_ci
    text = f"{row.speedup:.2f}x the speed of {baseline.name} ({low:.2f} to {high:.2f})"
    if row.speed == "same":
        text += ", too uncertain to call a gain without more clips" if high / low > 1.25 else ", which is no clear gain"
    parts = [f"{text}.", _stages(row, baseline) or _features(row, baseline), _headroom(row, baseline)]
    if _factors(row)[1:]:
        parts.append(f"Against {plain.name} it is {split_gain(row)}.")
    if row.kernels == "weight-only":
        parts.append("The kernels here are weight-only: the weights are small, and the arithmetic is still float.")
    return " ".join(part for part in parts if part)


def _factors(row: Row) -> list[str]:
    nouns = {technique.name: technique.noun for technique in TECHNIQUES}
    causes = (" with ".join(nouns.get(name, name) for name in key.split("+")) for key in row.factors)
    return [f"{factor:.2f}x from {cause}" for cause, factor in zip(causes, row.factors.values(), strict=True)]


def split_gain(row: Row) -> str:
    return f"{row.total_speedup:.2f}x" + (f": {', times '.join(_factors(row))}" if _factors(row)[1:] else "")


def _shares(row: Row) -> dict[str, float]:
    stages = row.stages_ms or {}
    if not (row.latency_ms and stages.get("encoder") and stages.get("decoder")):
        return {}
    return {stage: (stages[stage] or 0) / row.latency_ms.mean for stage in ("encoder", "decoder")}


def _stages(row: Row, baseline: Row) -> str:
    shares = _shares(baseline)
    if not (shares and _shares(row) and row.stages_ms and baseline.stages_ms):
        return ""

    def effect(stage: str) -> str:
        assert row.stages_ms and baseline.stages_ms
        ratio = (baseline.stages_ms[stage] or 0) / (row.stages_ms[stage] or 1)
        if ratio > FASTER:
            return f"made it {ratio:.1f}x as fast"
        return f"made it take {1 / ratio - 1:.0%} longer" if ratio < SLOWER else "did not speed it up"

    major, minor = sorted(shares, key=shares.__getitem__, reverse=True)
    change = cause_of_gain(row, baseline)
    return (
        f"The {major} is {shares[major]:.0%} of {baseline.name}'s time, and {change} {effect(major)}; "
        f"the {minor} is {shares[minor]:.0%}, and {change} {effect(minor)}."
    )


def _features(row: Row, baseline: Row) -> str:
    """For a runtime that tells only the features from the rest."""
    ours, theirs = ((each.stages_ms or {}).get("features") for each in (row, baseline))
    if not (ours and theirs and row.latency_ms and baseline.latency_ms and row.latency_ms.mean > ours):
        return ""
    rest = (baseline.latency_ms.mean - theirs) / (row.latency_ms.mean - ours)
    return (
        f"The audio features are {theirs / baseline.latency_ms.mean:.0%} of {baseline.name}'s time, "
        f"and the rest runs at {rest:.2f}x."
    )


def _increase(row: Row) -> str:
    assert row.error_delta is not None and row.error_delta_ci
    low, high = row.error_delta_ci
    if row.metric == "disagreement":
        return f"{row.error_delta:.2f}% of the baseline's words change ({low:.2f} to {high:.2f})"
    return f"{METRIC_NAMES[row.metric]} changes by {row.error_delta:+.2f} points ({low:+.2f} to {high:+.2f})"


def _accuracy(row: Row, plain: Row, scoring: Scoring) -> str:
    if row.error_delta is None or row.error_delta_ci is None:
        return f"There is too little text to judge accuracy. Use at least {MIN_CLIPS} clips and {MIN_WORDS:,} words."
    if scoring.unusable:
        return "Its accuracy has no verdict, since the transcripts do not match the audio."
    budget = f"the budget of {scoring.budget:.2f}"
    if hurt := [part for part in row.slices if part.accuracy == "hurts" and row.slices[1:]]:
        text = f"{_increase(row)}, against {budget}. It hurts {'; '.join(map(_harm, hurt[:_SLICES_NAMED]))}"
        text += f"; and {len(hurt) - _SLICES_NAMED:,} more." if hurt[_SLICES_NAMED:] else "."
    elif row.accuracy == "holds":
        text = f"{_increase(row)}, within {budget}."
        if row.undecided == "accuracy":
            text += (
                " That is not yet proof: allowing for the other rows and for rare runaways, the change could reach "
                f"{row.worst_case_points:.2f}. {what_would_settle(row, scoring)}"
            )
    elif row.accuracy == "hurts" and row.metric == "disagreement":
        text = f"{_increase(row)}, and runaways or empty outputs alone cost over {scoring.max_wer_increase:.2f} points."
    elif row.accuracy == "hurts":
        text = f"{_increase(row)}, above {budget}."
    else:
        text = f"{_increase(row)}, against {budget}. {what_would_settle(row, scoring)}"
    text = " ".join([text, *recalls_lost(row)])
    if row.runtime_error_delta is not None and row.runtime_error_delta_ci:
        low, high = row.runtime_error_delta_ci
        change = f"{row.runtime_error_delta:+.2f} ({low:+.2f} to {high:+.2f})"
        text += f" Against float in {row.runtime}, the change is {change}."
    if row.on_top_error_delta is not None and row.on_top_error_delta_ci:
        change = with_interval(row.on_top_error_delta, row.on_top_error_delta_ci, "+.2f")
        nouns = " and ".join(each.noun for each in techniques_of(row) if each.on_top)
        text += f" That includes the effect of {nouns}: against {plain.name} with the same, the change is {change}."
    more = [
        f"{FAILURE_NAMES[field.name]} in {now} clip(s), against {before}"
        for field in fields(Failures)
        if (now := getattr(row.failures, field.name)) > (before := getattr(plain.failures, field.name))
    ]
    return f"{text} Watch out: {'; '.join(more)}." if more else text


def _harm(part: JudgedSlice) -> str:
    change = with_interval(part.error_delta, part.error_delta_ci, "+.2f")
    return f"the slice {part.name}, by {change} against its budget of {part.budget:.2f}"


def recalls_lost(row: Row) -> list[str]:
    return [
        f"Watch out: it finds fewer of {what}: {with_interval(own.recall_delta, own.recall_delta_ci, '+.1f')} points."
        for what, own in (("your terms", row.terms), ("the numbers", row.numbers))
        if own and own.recall_delta_ci and own.recall_delta_ci[1] < 0
    ]


def needs_transcripts(row: Row, scoring: Scoring) -> bool:
    """Transcripts would do more for it than further clips. With none, the budget is for disagreement."""
    if not row.clips_to_transcribe or row.error_delta is None or row.error_delta_ci is None:
        return False
    if row.metric == "disagreement":
        breaks = row.accuracy == "unknown" and has_enough_text(row) and row.error_delta_ci[1] <= scoring.budget
        return breaks or clips_needed(row, scoring) > _TRANSCRIPTS_PAY * (row.scored_clips or 0)
    return row.accuracy != "holds" or (row.seen_worst_case_points or 0) > scoring.budget


def what_would_settle(row: Row, scoring: Scoring) -> str:
    """For a row whose accuracy is undecided. An interval narrows with the square root of the number of clips."""
    if row.error_delta is None or row.error_delta_ci is None:
        return f"It takes at least {MIN_CLIPS} clips and {MIN_WORDS:,} words to settle it."
    if needs_transcripts(row, scoring):
        return "Only transcripts can say whether the changes are errors: start with the clips that changed most."
    excess, reach = row.error_delta - scoring.budget, row.error_delta - row.error_delta_ci[0]
    needed = (
        max(MIN_CLIPS, (row.scored_clips or 0) * (reach / excess) ** 2) if excess > 0 else clips_needed(row, scoring)
    )
    if needed >= _TOO_MANY_CLIPS:
        return "It is so near the budget that only a great many clips, or another budget, would settle it."
    digit = 10 ** max(0, int(log10(needed)) - 1)
    outcome = "that it hurts" if excess > 0 else "that it holds"
    floor = "" if has_enough_text(row) else f"Accuracy never holds under {MIN_CLIPS} clips or {MIN_WORDS:,} words. "
    return f"{floor}If the estimate stands, about {ceil(needed / digit) * digit:,} clips would show {outcome}."


def _size(row: Row, baseline: Row) -> str:
    if not (is_smaller(row.size_ratio) and row.size_ratio and row.compared_bytes):
        return ""
    against = "float16" if baseline.scheme == "float" else baseline.name
    text = f"Its weights are {row.compared_bytes / 1e6:.0f} MB, {1 - row.size_ratio:.0%} smaller than {against}"
    if row.peak_memory_bytes and baseline.peak_memory_bytes:
        text += f"; peak memory is {row.peak_memory_bytes / 1e6:.0f} MB against {baseline.peak_memory_bytes / 1e6:.0f}"
    return f"{text}."
