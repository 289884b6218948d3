"""What an evaluation found. The fields are those of `report.json`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from whisperq.scoring.rows import FORMAT_VERSION, Line, Row
from whisperq.scoring.verdict import Scoring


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
