"""Why a row is as fast as it is, and what it hurts."""

from whisperq.decoding.techniques import TECHNIQUES
from whisperq.diagnose.floor import OVERHEAD_FACTOR
from whisperq.evaluation.decide import same_run
from whisperq.reporting.report import Report
from whisperq.scoring.rows import Row
from whisperq.scoring.verdict import FASTER, SLOWER, harms
from whisperq.system.tables import with_interval

METRIC_NAMES = {"wer": "WER", "cer": "CER", "disagreement": "disagreement"}
FAILURE_NAMES = {
    "empty": "empty output",
    "runaway": "runaway loop",
    "changed_language": "changed language",
    "invented_on_silence": "text invented on silence",
    "retried": "looped and decoded again",
}


def overhead_bound(row: Row) -> bool:
    floor = row.estimated_floor_ms
    return bool(floor and row.latency_ms and row.latency_ms.mean > OVERHEAD_FACTOR * floor)


def what_it_hurts(row: Row, report: Report) -> list[str]:
    """Each ends the sentence "It hurts ..."."""
    slices = [part.name for part in row.slices if part.accuracy == "hurts" and row.slices[1:]]
    phrases = {
        "budget": "accuracy by more than your budget",
        "slices": slices and f"the slice {slices[0]}{f' and {len(slices) - 1:,} more' * bool(slices[1:])}",
        "current": "accuracy against what you run today",
        "terms": "the recall of your terms",
        "numbers": "the recall of numbers",
    }
    return [str(phrases[name]) for name in harms(row, report.scoring) if phrases[name] and row.accuracy]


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


def explain(row: Row, report: Report) -> str:
    """Where its time goes, and what the tables do not show."""
    parts = [_speed(row, report[row.baseline]) if row.baseline else _where_the_time_goes(row)]
    if row.unfolded_again:
        how = " and ".join(word for name, word in (("fold", "folded"), ("merge", "merged")) if name in row.techniques)
        parts.append(f"{row.unfolded_again} clip(s) went wrong {how}, and were decoded again; that time is counted.")
    parts.append(_about_the_draft(row))
    if row.pruned:
        parts.append(f"Pruning removed {row.pruned:.0%} of the encoder's work.")
    elif row.pruned == 0:
        parts.append(f"It was pruned, and gains nothing from that, since {row.runtime} computes the zeros too.")
    if found := row.against_runtime:
        parts.append(
            f"Against {found.row}, the change is {with_interval(found.error_delta, found.error_delta_ci, '+.2f')}."
        )
    before = vars(report[row.against].failures)
    more = [
        f"{FAILURE_NAMES[name]} in {now} clip(s), against {before[name]}"
        for name, now in vars(row.failures).items()
        if now > before[name]
    ]
    return " ".join(filter(None, [*parts, f"Watch out: {'; '.join(more)}." * bool(more)]))


def _about_the_draft(row: Row) -> str:
    found = row.speculation
    if found is None:
        return ""
    outcomes = {"faster": "pays off", "slower": "loses time", "same": "shows no clear gain"}
    text = f"The draft itself {outcomes.get(found.speed, 'is untimed')}"
    if found.speedup and found.speedup_ci:
        low, high = found.speedup_ci
        text += f": {found.speedup:.2f}x the speed of {found.against} ({low:.2f} to {high:.2f})"
    parts = [f"{text}."]
    if found.acceptance_rate is not None:
        parts.append(
            f"{found.acceptance_rate:.0f}% of its tokens were accepted, and a call of the target wrote "
            f"{found.tokens_per_call:.1f}."
        )
    if found.near_ties:
        parts.append(f"{found.near_ties} clip(s) differ from {found.against} at a numerical near-tie.")
    if others := found.differing_clips - found.near_ties:
        parts.append(f"Watch out: {others} clip(s) differ from {found.against} with no near-tie to explain it.")
    return " ".join(parts)


def _where_the_time_goes(row: Row) -> str:
    parts = ["The others are held against it."]
    if shares := _shares(row):
        parts = [f"The encoder is {shares['encoder']:.0%} of its time, the decoder {shares['decoder']:.0%}."]
    if row.estimated_floor_ms:
        parts.append(f"Its estimated floor on this hardware is {row.estimated_floor_ms:,.1f} ms.")
    return " ".join(parts)


def cause_of_gain(row: Row, baseline: Row) -> str:
    """What sets the row apart from its baseline, so that a gain is credited to the right thing."""
    if row.current:
        return "what you run today"
    if row.other_weights:
        return "this other model"
    if row.scheme != baseline.scheme and row.scheme not in ("float", "unknown"):
        return ("the mixed scheme" if row.scheme == "mixed" else row.scheme.upper()) + " with pruning" * bool(
            row.pruned
        )
    if others := [name for name in TECHNIQUES if row.techniques.get(name) != baseline.techniques.get(name)]:
        return " with ".join(TECHNIQUES[name].noun for name in others)
    if (row.runtime, row.device) != (baseline.runtime, baseline.device):
        return f"the {row.runtime} runtime"
    return "the other server" if row.served else "this model"


def _speed(row: Row, baseline: Row) -> str:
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
    if row.kernels == "weight-only":
        parts.append("The kernels here are weight-only: the weights are small, and the arithmetic is still float.")
    return " ".join(part for part in parts if part)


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
