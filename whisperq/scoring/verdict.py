"""From intervals to a verdict."""

from dataclasses import dataclass
from typing import Literal

from whisperq.scoring.intervals import Interval

Metric = Literal["wer", "cer", "disagreement"]
Accuracy = Literal["holds", "hurts", "unknown"]
Speed = Literal["faster", "slower", "same", "not-measured"]
Verdict = Literal["baseline", "hurts-accuracy", "slower", "no-gain", "inconclusive", "pays-off", "smaller-only"]
Undecided = Literal["accuracy", "speed"]
Status = Literal["proven", "likely", "keep"]

MIN_CLIPS = 30
MIN_WORDS = 1000
FASTER = 1.05
SLOWER = 0.97
SMALLER = 0.9


@dataclass(frozen=True)
class Scoring:
    metric: Metric
    clips: int  # those with a reference
    words: int
    languages: tuple[str, ...]
    resampled: str  # speakers, recordings or clips
    max_wer_increase: float  # points
    max_disagreement: float = 3.0  # percent; docs/evaluation.md has the measurements behind it
    budget_given: bool = False  # the user set max_wer_increase, and so it holds for every slice too
    untranscribed_clips: int = 0  # beside those with a reference
    unusable: str | None = None  # why no verdict can rest on these transcripts
    normalizer: str | None = None  # with its version and its libraries'; None in a report from before it was named

    @property
    def budget(self) -> float:
        return self.max_disagreement if self.metric == "disagreement" else self.max_wer_increase


def default_budget(baseline_error_rate: float | None) -> float:
    return max(0.5, 0.1 * (baseline_error_rate or 0))


def judge_accuracy(increase: Interval | None, breakage: Interval | None, scoring: Scoring, enough: bool) -> Accuracy:
    """A changed word may be a better one. So with no transcripts, only `breakage` can show harm."""
    harm = breakage if scoring.metric == "disagreement" else increase
    if increase is None or harm is None or scoring.unusable:
        return "unknown"
    if harm[0] > scoring.max_wer_increase:
        return "hurts"
    within = increase[1] <= scoring.budget and harm[1] <= scoring.max_wer_increase
    return "holds" if within and enough else "unknown"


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
