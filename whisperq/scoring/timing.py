"""One variant's times, and its speed against another's."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from whisperq.decoding import Drafting
from whisperq.scoring.intervals import Interval, choose_groups, speedup_interval
from whisperq.scoring.rows import PERCENTILES, Line, Speculation, Spread, aligned, grouping
from whisperq.scoring.verdict import judge_speed

STAGES = ("features", "encoder", "decoder")


def summarize_timing(lines: Sequence[Line]) -> dict[str, Any]:
    """The fields of a row. Times are for each call: one clip, or one batch."""
    if not (lines := timed(lines)):
        return {"timed_clips": 0}
    by_call = defaultdict(list)
    for line in lines:
        by_call[line.call].append(line)
    calls = list(by_call.values())
    latency = np.array([call[0].latency_ms for call in calls], float)
    seconds = np.array([sum(line.seconds for line in call) for call in calls])

    # A call with no speech in it has no stages, and a runtime may tell only some of them apart.
    told = [stage for stage in STAGES if any(stage in (line.stages_ms or {}) for line in lines)]
    times = {stage: np.array([(call[0].stages_ms or {}).get(stage, 0) for call in calls]) for stage in told}
    stages, per_token = None, None
    if means := {stage: float(values.mean()) for stage, values in times.items()}:
        stages = dict.fromkeys(STAGES) | means | {"other": max(0.0, float(latency.mean()) - sum(means.values()))}
    if all(line.generated_tokens is not None for line in lines):
        # Each window also takes a step for its end token. Where stages are not told apart, the encoder is included.
        tokens = np.array([sum((line.generated_tokens or 0) + line.windows for line in call) for call in calls])
        if (spoken := tokens > 0).any():
            per_token = spread(times.get("decoder", latency - times.get("features", 0))[spoken] / tokens[spoken])
    return {
        "timed_clips": len(lines),
        "latency_ms": spread(latency),
        "latency_percentiles_ms": tuple(np.percentile(latency, PERCENTILES).tolist()),
        "rtf": spread(latency / 1000 / seconds),
        "ms_per_token": per_token,
        "rtfx": throughput(lines),
        "stages_ms": stages,
    }


def throughput(lines: Sequence[Line]) -> float | None:
    """Seconds of audio for each second of wall time."""
    lines = timed(lines)
    return 1000 * sum(line.seconds for line in lines) / sum(_busy(lines)) if lines else None


def speedup(
    baseline: Sequence[Line], lines: Sequence[Line], seed: int, stage: str | None = None
) -> tuple[float | None, Interval | None]:
    """The ratio of total times on the same clips, or of one stage's, and its interval."""
    pairs = [pair for pair in zip(*aligned(baseline, lines), strict=True) if len(timed(pair)) == 2]
    baseline, lines = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    before, after = _busy(baseline, stage), _busy(lines, stage)
    if not (sum(before) and sum(after)):
        return None, None
    calls = [line.call for line in lines]
    alone = len(set(calls)) == len(lines)  # a batch mixes speakers, and has one time
    _, groups = choose_groups(*(grouping(lines) if alone else []), ("calls", calls))
    return sum(before) / sum(after), speedup_interval(before, after, groups, [line.round for line in lines], seed)


def timed(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.busy_ms is not None]


def spread(values: np.ndarray) -> Spread:
    figures = (values.mean(), values.min(), values.max(), values.std(), *np.quantile(values, [0.5, 0.95]))
    return Spread(*map(float, figures))


def _busy(lines: Sequence[Line], stage: str | None = None) -> list[float]:
    def share(line: Line) -> float:
        return (line.stages_ms or {}).get(stage, 0) / (line.latency_ms or 1) if stage else 1

    return [(line.busy_ms or 0.0) * share(line) for line in lines]


def speculation(plain: Sequence[Line], drafted: Sequence[Line], seed: int) -> Speculation:
    against, (plain, drafted) = plain[0].variant, aligned(plain, drafted)
    proposed, accepted, calls, tokens = (
        sum(getattr(line.drafting, count) for line in drafted if line.drafting)
        for count in ("proposed", "accepted", "target_calls", "tokens")
    )
    differing = [pair for pair in zip(plain, drafted, strict=True) if pair[0].choices != pair[1].choices]
    gain, gain_ci = speedup(plain, drafted, seed)
    rates = 100 * accepted / proposed if proposed else None, tokens / calls if calls else None
    near_ties = sum(_parts_at_a_near_tie(*pair) for pair in differing)
    gains = gain, gain_ci, *speedup(plain, drafted, seed, "decoder")
    return Speculation(against, *rates, *gains, judge_speed(gain_ci), len(differing), near_ties)


def _parts_at_a_near_tie(plain: Line, drafted: Line) -> bool:
    pairs = zip_longest(plain.choices or (), drafted.choices or ())
    first = next(place for place, (ours, theirs) in enumerate(pairs) if ours != theirs)
    return first in (drafted.drafting or Drafting()).near_ties
