"""The one rule for what is good enough."""

from whisperq.scoring.intervals import Interval
from whisperq.scoring.proof import STRETCH_SECONDS
from whisperq.scoring.rows import Accuracy, Row, Scoring, Speed, Verdict

MIN_CLIPS = 30  # or as many stretches
MIN_WORDS = 1000
FASTER = 1.05
SLOWER = 0.97
SMALLER = 0.9


def default_budget(baseline_error_rate: float | None) -> float:
    return max(0.5, 0.1 * (baseline_error_rate or 0))


def shortfall(row: Row) -> float:
    """By what factor its audio must grow before anything is concluded from it. At most 1 where there is enough."""
    stretches = max(row.scored_clips, row.scored_seconds / STRETCH_SECONDS, 1)
    return max(MIN_CLIPS / stretches, MIN_WORDS / max(row.scored_words, 1))


def harms(row: Row, scoring: Scoring) -> list[str]:
    """All that it is shown to hurt: `budget`, `slices`, `current`, `terms` or `numbers`.

    A changed word may be a better one. So with no transcripts, only runaways and empty outputs can show harm.
    """
    labelled = scoring.metric != "disagreement"
    whole = row.error_delta_ci if labelled else row.breakage_ci
    against = row.against_current.error_delta_ci if row.against_current and labelled else None
    found = {
        "budget": whole and whole[0] > scoring.max_wer_increase,
        "slices": any(part.accuracy == "hurts" for part in row.slices),
        "current": against and against[0] > scoring.budget,
        "terms": row.terms and row.terms.recall_delta_ci and row.terms.recall_delta_ci[1] < 0,
        "numbers": row.numbers and row.numbers.recall_delta_ci and row.numbers.recall_delta_ci[1] < 0,
    }
    return [name for name, is_hurt in found.items() if is_hurt and not scoring.unusable]


def judge_accuracy(row: Row, scoring: Scoring) -> Accuracy:
    """`holds` is a proof."""
    if harms(row, scoring):
        return "hurts"
    if row.worst_case_points is None or row.breakage_ci is None or scoring.unusable or shortfall(row) > 1:
        return "unknown"
    breaks = scoring.metric == "disagreement" and row.breakage_ci[1] > scoring.max_wer_increase
    return "holds" if row.worst_case_points <= scoring.budget and not breaks else "unknown"


def judge_speed(speedup: Interval | None) -> Speed:
    if speedup is None:
        return "not-measured"
    return "faster" if speedup[0] > FASTER else "slower" if speedup[1] < SLOWER else "same"


def decide(accuracy: Accuracy, speed: Speed, size_ratio: float | None) -> Verdict:
    if accuracy == "hurts":
        return "hurts-accuracy"
    if speed == "slower":
        return "slower"
    if speed == "same" and not is_smaller(size_ratio):
        return "no-gain"
    if accuracy == "unknown" or speed == "not-measured":
        return "inconclusive"
    return "pays-off" if speed == "faster" else "smaller-only"


def is_smaller(size_ratio: float | None) -> bool:
    return size_ratio is not None and size_ratio <= SMALLER
