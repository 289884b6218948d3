"""From intervals to a verdict."""

from whisperq.evaluation.intervals import Interval
from whisperq.evaluation.report import Accuracy, Scoring, Speed, Verdict

MIN_CLIPS = 30
MIN_WORDS = 1000
FASTER = 1.05
SLOWER = 0.97
SMALLER = 0.9
DEFAULT_MAX_DISAGREEMENT = 3.0  # percent; docs/evaluation.md has the measurements behind it


def default_budget(baseline_error_rate: float | None) -> float:
    return max(0.5, 0.1 * (baseline_error_rate or 0))


def enough_data(scoring: Scoring) -> bool:
    return scoring.clips >= MIN_CLIPS and scoring.words >= MIN_WORDS


def judge_accuracy(increase: Interval | None, breakage: Interval | None, scoring: Scoring) -> Accuracy:
    """A changed word may be a better one. So with no transcripts, only `breakage` can show harm."""
    harm = breakage if scoring.metric == "disagreement" else increase
    if increase is None or harm is None:
        return "unknown"
    if harm[0] > scoring.max_wer_increase:
        return "hurts"
    within = increase[1] <= scoring.budget and harm[1] <= scoring.max_wer_increase
    return "holds" if within and enough_data(scoring) else "unknown"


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
