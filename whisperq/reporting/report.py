"""The results of an evaluation, with what to do about them. The fields are those of `report.json`."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from whisperq.evaluation.results import Results
from whisperq.reporting.invocation import Invocation

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Choice:
    """The recommendation for one batch size, or one level of concurrency."""

    batch_size: int
    concurrency: int | None
    status: Literal["proven", "likely", "keep"]
    suggested: str | None  # null for keep
    command: str  # to run next

    @property
    def load(self) -> str:
        return f"concurrency {self.concurrency}" if self.concurrency else f"batch size {self.batch_size}"


@dataclass(frozen=True)
class Best:
    """The folder that a run left, ready to serve."""

    folder: str
    row: str


@dataclass(frozen=True, kw_only=True)
class Report(Results):
    format_version: int = FORMAT_VERSION
    invocation: Invocation | None = None
    best: Best | None = None
    choices: tuple[Choice, ...] = ()
    notes: tuple[str, ...] = ()  # what was noticed while it ran, and the rows do not show

    def to_json(self) -> dict[str, Any]:
        content = asdict(replace(self, lines=()))
        del content["lines"], content["misplaced"]
        return {key: content[key] for key in ("format_version", "choices")} | content  # the order is for a reader
