"""What an evaluation found."""

from dataclasses import dataclass, field
from typing import Any, Literal

from whisperq.checkpoint.record import Settings
from whisperq.scoring.rows import Line, Row, Scoring

Stop = Literal["decided", "data", "time", "interrupted"]


@dataclass(frozen=True)
class Data:
    source: str
    clips: int
    seconds: float
    fingerprint: str
    synthetic: bool
    hub_id: str | None = None  # NAME[:CONFIG[:SPLIT]], where it was streamed from the Hub
    skipped: int = 0  # recordings that could not be used
    more: bool = False  # the source has clips that were not scored
    example: str | None = None  # one of its audio files


@dataclass(frozen=True)
class Trial:
    """A model with some settings, on a few clips."""

    name: str
    kl_millinats: float  # a token, from plain float
    ms: float | None  # a window; None where it is emulated
    top1_agreement: float | None = None
    forced_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Results:
    created: str
    seed: int
    environment: dict[str, Any]
    data: Data
    scoring: Scoring
    price_per_hour: float | None = None
    stopped: Stop | None = None  # why a run ended that did not simply score every clip
    settings: Settings = field(default_factory=Settings)  # that every row had: languages, prompt and kernels
    dropped: dict[str, str] = field(default_factory=dict)  # recipe -> how its checkpoint was broken
    screening: tuple[Trial, ...] = ()
    variants: tuple[Row, ...]
    lines: tuple[Line, ...] = field(default=(), repr=False, compare=False)  # saved as clips.jsonl
    misplaced: dict[str, str] = field(default_factory=dict, repr=False, compare=False)  # as in `Fit`; not saved

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.variants}[name]

    @property
    def pays_off(self) -> bool:
        """At every batch size, some model under test pays off. A faster baseline counts only if there is none."""
        tested = [row for row in self.variants if row.candidate] or [row for row in self.variants if not row.current]
        return {row.plain for row in tested} == {row.plain for row in tested if row.verdict == "pays-off"}

    @property
    def holds(self) -> bool:
        """The accuracy of every model under test holds. The baseline's other rows count only if there is none."""
        return bool(self.tested) and not self.dropped and all(row.accuracy == "holds" for row in self.tested)

    @property
    def tested(self) -> list[Row]:
        judged = [row for row in self.variants if row.verdict != "baseline" and not row.current]
        return [row for row in judged if row.candidate] or judged

    def size_ratio(self, row: Row) -> float | None:
        ours, theirs = row.compared_bytes, self[row.baseline or row.name].compared_bytes
        return ours / theirs if ours and theirs else None

    def cost(self, row: Row) -> float | None:
        """Of 1,000 hours of audio, in the currency of `price_per_hour`."""
        return 1000 * self.price_per_hour / row.rtfx if self.price_per_hour and row.rtfx else None

    def beside(self, row: Row) -> list[Row]:
        """The rows at its batch size or concurrency, starting with the plain baseline."""
        return [other for other in self.variants if other.plain == row.plain]
