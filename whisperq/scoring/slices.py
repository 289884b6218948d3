"""Results for parts of the clips: by language, by length, by a column of the data, and under a condition."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from whisperq.scoring.accuracy import Comparison, Pair
from whisperq.scoring.intervals import TAIL
from whisperq.scoring.rows import Accuracy, JudgedSlice, Scoring, Slice
from whisperq.scoring.timing import throughput
from whisperq.scoring.verdict import MIN_WORDS, default_budget

LANGUAGE, CONDITION = "language", "condition"
_EDGES_S = (5, 10, 20, 30)
_LENGTHS = ("up to 5 s", "5 to 10 s", "10 to 20 s", "20 to 30 s", "over 30 s")


def by_length(whole: Comparison) -> tuple[Slice, ...]:
    parts = _split(whole, lambda pair: _LENGTHS[bisect_left(_EDGES_S, pair.after.seconds)])
    return tuple(_described(name, parts[name]) for name in _LENGTHS if name in parts)


def slices_to_judge(whole: Comparison, degraded: Comparison) -> tuple[JudgedSlice, ...]:
    """Their intervals share one 5% between them, so that none of many slices is found to be hurt by chance."""
    ways = [(LANGUAGE, _split(whole, _language))]
    for column in [name for pair in whole.pairs[:1] for name in pair.after.columns if name != LANGUAGE]:
        ways.append((column, _split(whole, lambda pair, name=column: pair.after.columns[name])))  # type: ignore[misc]
    ways.append((CONDITION, _split(degraded, lambda pair: pair.after.condition or "")))
    parts = [(by, value, part) for by, found in ways for value, part in found.items()]
    # One that holds every clip is the whole again, and no further chance to be wrong.
    count = sum(by == CONDITION or len(part.pairs) < len(whole.pairs) for by, _, part in parts)
    return tuple(
        JudgedSlice(
            by=by,
            value=value,
            clips=len(part.pairs),
            words=part.words,
            metric=part.metric,
            error_rate=part.error_rate,
            baseline_error_rate=part.least_baseline_rate,
            error_delta=part.delta,
            error_delta_ci=part.interval(TAIL / max(count, 1)),
        )
        for by, value, part in parts
    )


def judge_slice(part: JudgedSlice, scoring: Scoring) -> JudgedSlice:
    """With no transcripts no slice can be shown to hurt, since a changed word may be a better one."""
    labelled = part.metric != "disagreement"
    budget = default_budget(part.baseline_error_rate) if labelled and not scoring.budget_given else scoring.budget
    accuracy: Accuracy = "unknown"
    if part.error_delta_ci and not scoring.unusable:
        if labelled and part.error_delta_ci[0] > budget:
            accuracy = "hurts"
        elif part.error_delta_ci[1] <= budget and part.words >= MIN_WORDS:
            accuracy = "holds"
    return replace(part, budget=budget, accuracy=accuracy)


def _language(pair: Pair) -> str:
    return pair.language or "unknown"


def _split(whole: Comparison, name_of: Callable[[Pair], str]) -> dict[str, Comparison]:
    pairs = defaultdict(list)
    for pair in whole.pairs:
        pairs[name_of(pair)].append(pair)
    return {name: Comparison(pairs[name], whole.labelled) for name in sorted(pairs)}


def _described(name: str, part: Comparison) -> Slice:
    clips, rtfx = len(part.pairs), throughput([pair.after for pair in part.pairs])
    return Slice(name, clips, part.transcribed.words, part.metric, part.error_rate, part.delta, part.interval(), rtfx)
