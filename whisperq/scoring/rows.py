"""The lines of `clips.jsonl` and the rows of `report.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal

from whisperq.decoding import Kernels
from whisperq.decoding.transcript import Drafting, StopReason
from whisperq.scoring.intervals import Interval

Metric = Literal["wer", "cer", "disagreement"]
Accuracy = Literal["holds", "hurts", "unknown"]
Speed = Literal["faster", "slower", "same", "not-measured"]
Verdict = Literal["baseline", "hurts-accuracy", "slower", "no-gain", "inconclusive", "pays-off", "smaller-only"]

_NAMING = "name", "plain", "baseline", "accuracy_baseline", "undrafted", "unpruned"
PERCENTILES = (0, 5, 25, 50, 75, 95, 100)


@dataclass(frozen=True)
class Scoring:
    metric: Metric
    clips: int  # those with a reference
    words: int
    languages: tuple[str, ...]
    resampled: str  # speakers, recordings, clips or minutes
    max_wer_increase: float  # points
    max_disagreement: float = 3.0  # percent; between tiny's harmless W8A8 (1.2) and its harmful W4A16 (5.2)
    budget_given: bool = False  # the user set max_wer_increase, and so it holds for every slice too
    untranscribed_clips: int = 0  # beside those with a reference
    unusable: str | None = None  # why no verdict can rest on these clips
    normalizer: str | None = None  # with its version and its libraries'; None in a report from before it was named

    @property
    def budget(self) -> float:
        return self.max_disagreement if self.metric == "disagreement" else self.max_wer_increase


@dataclass(frozen=True, kw_only=True, slots=True)
class Line:
    """One clip through one variant. Times are null where the kernels are emulated, and where it was only scored."""

    format_version: int = 1
    variant: str
    clip: str
    speaker: str | None
    recording: str
    seconds: float
    silent: bool
    given_language: str | None
    columns: dict[str, str] = field(default_factory=dict)  # its value in each --by column
    condition: str | None = None  # that its audio was degraded by; its name then ends in that
    reference: str | None
    text: str
    language: str | None  # the one given, or else the one detected
    generated_tokens: int | None
    stop_reason: StopReason | None
    windows: int = 1
    unfolded_windows: int = 0
    retried_windows: int = 0  # looped, and were decoded again in shorter pieces
    drafting: Drafting | None = None
    choices: tuple[int, ...] | None = None  # every token picked; kept only in a run with a draft
    retries: int = 0  # of a request to a server; they are in no time
    # Along the baseline's transcript, on a sample of the clips: tokens, and sums over them
    forced_tokens: int | None = None
    kl_nats: float | None = None
    agreeing_tokens: int | None = None
    round: int  # each round has new processes
    call: int  # clips that were decoded together share it
    latency_ms: float | None  # of the call
    busy_ms: float | None  # this clip's share of the wall time
    stages_ms: dict[str, float] | None  # of the call


@dataclass(frozen=True)
class Spread:
    mean: float
    min: float
    max: float
    std: float
    p50: float
    p95: float


@dataclass(frozen=True)
class Failures:
    """Numbers of clips. An average hides them."""

    empty: int
    runaway: int
    changed_language: int
    invented_on_silence: int
    retried: int = 0  # a window looped, and was decoded again


@dataclass(frozen=True)
class WorseClip:
    clip: str
    language: str | None
    errors: int
    baseline_errors: int
    words: int
    reference: str  # the baseline's text, where the metric is disagreement
    baseline_text: str
    text: str
    failures: tuple[str, ...]


@dataclass(frozen=True)
class Slice:
    """The result on some of the clips: one range of lengths."""

    name: str
    clips: int
    words: int
    metric: Metric
    error_rate: float | None
    error_delta: float | None
    error_delta_ci: Interval | None
    rtfx: float | None


@dataclass(frozen=True, kw_only=True)
class JudgedSlice:
    """Clips that have a budget of their own: one language, one value of a column, or all under one condition."""

    by: str  # language, condition, or a column's name
    value: str
    clips: int
    words: int
    metric: Metric
    error_rate: float | None
    baseline_error_rate: float | None
    error_delta: float | None
    error_delta_ci: Interval | None  # widened for the number of slices
    budget: float | None = None
    accuracy: Accuracy | None = None

    @property
    def name(self) -> str:
        return f"{self.by}={self.value or '(blank)'}"


@dataclass(frozen=True)
class Recall:
    """Of the user's terms, or of numbers."""

    count: int  # in the references
    recall: float | None  # percent
    recall_delta: float | None  # against the plain baseline
    recall_delta_ci: Interval | None


@dataclass(frozen=True)
class Speculation:
    """A drafted row against the same row with no draft."""

    against: str
    acceptance_rate: float | None  # percent of the drafted tokens; None where none was drafted
    tokens_per_call: float | None  # of the target
    speedup: float | None
    speedup_ci: Interval | None
    decoder_speedup: float | None  # drafting included; the draft's encoder is in the encoder stage
    decoder_speedup_ci: Interval | None
    speed: Speed
    differing_clips: int
    near_ties: int  # of those, the clips whose first difference is at a near-tie


@dataclass(frozen=True)
class Against:
    """A row against another, on the clips that both have. It is stated as measured, and proves nothing."""

    row: str
    clips: int
    error_delta: float | None
    error_delta_ci: Interval | None
    speedup: float | None = None
    speedup_ci: Interval | None = None


@dataclass(frozen=True, kw_only=True)
class Row:
    """What was run, and how it did. Rates are in percent, and their differences in points."""

    name: str
    model: str
    baseline: str | None  # the row that its speed and size are judged against
    plain: str  # the float row with no techniques and the same batch size
    accuracy_baseline: str | None = None  # where that is not `plain`: float with its beam search or voice detection
    place: int | None = None  # in the order of testing that screening fixed
    candidate: bool  # one of the models under test, and not the baseline with other settings
    current: bool = False  # what the user runs today
    other_weights: bool = False  # it was not made from the baseline, so nothing is credited to quantization
    runtime: str
    device: str
    scheme: str
    techniques: dict[str, bool | int | str] = field(default_factory=dict)  # name -> setting
    draft_fold: int | None = None
    draft_size_bytes: int | None = None
    undrafted: str | None = None  # the same row with no draft
    pruned: float | None = None  # the share of the encoder's work that pruning saves it; 0 if its runtime cannot gain
    unpruned: str | None = None  # the same row with no pruning
    batch_size: int
    concurrency: int | None = None
    kernels: Kernels
    deviations: tuple[str, ...]
    serve_command: str | None = None  # that serves it with the settings that were timed, where the runtime has a server
    weights_digest: str | None
    size_bytes: int | None  # of the weight files that are deployed
    float16_bytes: int | None  # of the same model in float16
    peak_memory_bytes: int | None  # in vLLM, the weights alone
    estimated_floor_ms: float | None = None  # for a call, at the hardware's peak rates; not a measurement
    scored_clips: int = 0  # fewer than all, where the decision needed no more of this row
    scored_seconds: float = 0
    scored_words: int = 0
    clips_to_transcribe: int = 0  # that have no transcript, and whose text is not the plain baseline's
    error_rate: float | None
    standard_error_rate: float | None = None  # by Whisper's normalizer and jiwer
    error_delta: float | None
    error_delta_ci: Interval | None
    worst_case_points: float | None = (
        None  # its bound: the most that it could lose, allowing for selection and stopping
    )
    seen_worst_case_points: float | None = None  # the same, with no allowance for runaways that were not seen
    unseen_runaway_one_in: float | None = None  # stretches; a rarer one could have gone unseen. Null if it had one.
    against_current: Against | None = None
    against_runtime: Against | None = None  # plain float in its own runtime, where that is not the baseline's
    breakage_ci: Interval | None  # the part of the change that comes from new runaways and empty outputs
    kl_millinats: float | None = None  # a token, from the plain baseline
    top1_agreement: float | None = None  # percent of tokens
    forced_tokens: int | None = None  # how many tokens those two rest on
    by_length: tuple[Slice, ...]
    slices: tuple[JudgedSlice, ...] = ()
    terms: Recall | None = None
    numbers: Recall | None = None
    failures: Failures
    worst_clips: tuple[WorseClip, ...]
    unfolded_again: int = 0  # clips that went wrong folded or merged, and were decoded twice
    timed_clips: int | None = None  # fewer than all, where a cluster did the rest or the speed was settled sooner
    latency_ms: Spread | None
    latency_percentiles_ms: tuple[float, ...] | None  # at PERCENTILES
    rtf: Spread | None
    ms_per_token: Spread | None
    rtfx: float | None
    stages_ms: dict[str, float | None] | None
    speedup: float | None
    speedup_ci: Interval | None
    total_speedup: float | None
    total_speedup_ci: Interval | None
    pruning_speedup: float | None = None  # against `unpruned`
    pruning_speedup_ci: Interval | None = None
    speculation: Speculation | None = None
    accuracy: Accuracy | None = None
    speed: Speed | None = None
    verdict: Verdict = "baseline"

    @classmethod
    def unscored(cls, **facts: Any) -> "Row":
        """What was run. `judge` fills in how it did."""
        blank: dict[str, Any] = {
            each.name: None for each in fields(cls) if each.default is each.default_factory is MISSING
        }
        return cls(**blank | facts)

    @property
    def served(self) -> bool:
        return self.device == "remote"

    @property
    def compared_bytes(self) -> int | None:
        """A float model counts at its float16 size, so that saving in float32 never makes another look small."""
        return (self.scheme == "float" and self.float16_bytes) or self.size_bytes

    @property
    def against(self) -> str:
        """The row that its accuracy is judged against."""
        return self.accuracy_baseline or self.plain

    @property
    def references(self) -> set[str]:
        """The rows that it is judged against."""
        return {name for name in map(self.__getattribute__, _NAMING[1:]) if name}

    def renamed(self, names: Mapping[str | None, str]) -> "Row":
        """What it says of a row that has no new name is left out."""
        own: dict[str, Any] = {key: names.get(getattr(self, key)) for key in _NAMING}
        for key in ("against_current", "against_runtime"):
            own[key] = (
                replace(found, row=names[found.row]) if (found := getattr(self, key)) and found.row in names else None
            )
        return replace(
            self, **own, speculation=self.speculation and replace(self.speculation, against=own["undrafted"])
        )


def aligned(first: Sequence[Line], second: Sequence[Line]) -> tuple[list[Line], list[Line]]:
    """Two variants' lines for the clips that both have, in one order."""
    by_clip = {line.clip: line for line in first}
    shared = [line for line in second if line.clip in by_clip]
    return [by_clip[line.clip] for line in shared], shared


def grouping(lines: Sequence[Line]) -> list[tuple[str, list[str]]]:
    """Ways to group clips that are not independent of each other, the coarsest first."""
    recordings = [line.recording for line in lines]
    ways = [("recordings", recordings)] if len(set(recordings)) < len(lines) else []
    if any(line.speaker for line in lines):
        ways.insert(0, ("speakers", [line.speaker or line.recording for line in lines]))
    return ways
