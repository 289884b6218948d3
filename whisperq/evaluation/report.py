"""What an evaluation found. The fields are those of `report.json` and `clips.jsonl`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from whisperq.decoding.engine import Kernels
from whisperq.decoding.transcript import Drafting, StopReason
from whisperq.evaluation.intervals import Interval

FORMAT_VERSION = 1
PERCENTILES = (0, 5, 25, 50, 75, 95, 100)

Metric = Literal["wer", "cer", "disagreement"]
Accuracy = Literal["holds", "hurts", "unknown"]
Speed = Literal["faster", "slower", "same", "not-measured"]
Verdict = Literal["baseline", "hurts-accuracy", "slower", "no-gain", "inconclusive", "pays-off", "smaller-only"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Line:
    """One clip through one variant. Times are null where the kernels are emulated, and where it ran on a cluster."""

    format_version: int = FORMAT_VERSION
    variant: str
    clip: str
    speaker: str | None
    recording: str
    seconds: float
    silent: bool
    given_language: str | None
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
    """The result on some of the clips: one language, or one range of lengths."""

    name: str
    clips: int
    words: int
    metric: Metric
    error_rate: float | None
    error_delta: float | None
    error_delta_ci: Interval | None
    rtfx: float | None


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


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What was run."""

    name: str
    model: str
    baseline: str | None  # the row that its speed and size are judged against
    plain: str  # the unfolded float row with the same batch size
    candidate: bool  # one of the models under test, and not the baseline with other settings
    runtime: str
    device: str
    scheme: str
    fold: int | None
    draft: str | None = None
    draft_fold: int | None = None
    draft_size_bytes: int | None = None
    undrafted: str | None = None  # the same row with no draft
    batch_size: int
    concurrency: int | None = None
    kernels: Kernels
    deviations: tuple[str, ...]
    weights_digest: str | None
    size_bytes: int | None  # of the weight files
    float16_bytes: int | None  # of the same model in float16
    peak_memory_bytes: int | None  # in vLLM, the weights alone
    estimated_floor_ms: float | None = None  # for a call, at the hardware's peak rates; not a measurement
    calibration_overlap: int = 0  # evaluated recordings that these weights were calibrated on

    @property
    def compared_bytes(self) -> int | None:
        """A float model counts at its float16 size, so that saving in float32 never makes another look small."""
        return self.float16_bytes if self.scheme == "float" else self.size_bytes


@dataclass(frozen=True, kw_only=True)
class Row(Subject):
    """What was run, and how it did. Rates are in percent, and their differences in points."""

    metric: Metric
    error_rate: float | None
    error_delta: float | None
    error_delta_ci: Interval | None
    # Against the unfolded float row of the same runtime, where that is not the plain baseline
    runtime_error_delta: float | None = None
    runtime_error_delta_ci: Interval | None = None
    breakage_ci: Interval | None  # the part of the change that comes from new runaways and empty outputs
    kl_millinats: float | None = None  # a token, from the plain baseline
    top1_agreement: float | None = None  # percent of tokens
    forced_tokens: int | None = None  # how many tokens those two rest on
    by_language: tuple[Slice, ...]
    by_length: tuple[Slice, ...]
    failures: Failures
    worst_clips: tuple[WorseClip, ...]
    unfolded_again: int  # clips that went wrong folded, and were decoded twice
    timed_clips: int | None = None  # fewer than all, where a cluster did the rest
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
    size_ratio: float | None
    speculation: Speculation | None = None
    fold_speedup: float | None = None  # with the next two, the factors of `total_speedup`
    draft_speedup: float | None = None
    quantization_speedup: float | None = None
    cost_per_1000_hours: float | None = None  # of audio, in the currency of `price_per_hour`
    accuracy: Accuracy | None = None
    speed: Speed | None = None
    verdict: Verdict = "baseline"
    reason: str = ""


@dataclass(frozen=True)
class Data:
    source: str
    clips: int
    seconds: float
    fingerprint: str
    synthetic: bool
    notes: tuple[str, ...] = ()
    hub_id: str | None = None  # NAME[:CONFIG[:SPLIT]], where it was streamed from the Hub
    skipped: int = 0  # recordings that could not be used


@dataclass(frozen=True)
class Scoring:
    metric: Metric
    clips: int  # those with a reference
    words: int
    languages: tuple[str, ...]
    resampled: str  # speakers, recordings or clips
    max_wer_increase: float  # points
    max_disagreement: float  # percent

    @property
    def budget(self) -> float:
        return self.max_disagreement if self.metric == "disagreement" else self.max_wer_increase


@dataclass(frozen=True)
class Choice:
    """The recommendation for one batch size, or one level of concurrency."""

    batch_size: int
    concurrency: int | None
    variant: str  # the plain float row, where nothing pays off
    runner_up: str | None
    text: str

    @property
    def load(self) -> str:
        return f"concurrency {self.concurrency}" if self.concurrency else f"batch size {self.batch_size}"


@dataclass(frozen=True, kw_only=True)
class Report:
    format_version: int = FORMAT_VERSION
    created: str
    seed: int
    environment: dict[str, Any]
    data: Data
    scoring: Scoring
    price_per_hour: float | None = None
    recommendation: str = ""
    choices: tuple[Choice, ...] = ()
    notes: tuple[str, ...]
    variants: tuple[Row, ...]
    lines: tuple[Line, ...] = field(default=(), repr=False, compare=False)  # saved as clips.jsonl

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.variants}[name]

    @property
    def pays_off(self) -> bool:
        """At every batch size, some model under test pays off. A faster baseline counts only if there is none."""
        tested = [row for row in self.variants if row.candidate] or self.variants
        return {row.plain for row in tested} == {row.plain for row in tested if row.verdict == "pays-off"}

    def to_json(self) -> dict[str, Any]:
        content = asdict(Report(**{**vars(self), "lines": ()}))
        del content["lines"]
        return content
