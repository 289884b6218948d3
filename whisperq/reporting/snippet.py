"""The row that a model card quotes, and the Python that runs the published files as that row was run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import Settings
from whisperq.evaluation.report import Report
from whisperq.runtimes.base import DOWNLOAD, hub_arguments
from whisperq.scoring.rows import Row
from whisperq.techniques.table import TECHNIQUES


def measures(row: Row, model: Checkpoint) -> bool:
    """Whether the row ran these very weights. An export runs in one runtime only."""
    same_weights = row.weights_digest == model.digest and row.scheme in (model.scheme, model.record.stored.quantization)
    return same_weights and not row.current and model.export_target in (None, row.runtime)


@dataclass(frozen=True)
class Quote:
    run: Report
    row: Row

    @classmethod
    def of(cls, runs: Sequence[Report], model: Checkpoint) -> "Quote | None":
        """The row with the stored settings; or else the suggested one, one that pays off, or the plainest.

        A row with a draft cannot be quoted, since the draft is not published.
        """
        stored, evidence = model.record.settings, model.record.evidence

        def rank(quote: Quote) -> tuple[object, ...]:
            row = quote.row
            as_stored = bool(stored and row.techniques == stored.techniques and stored.runtime in (None, row.runtime))
            suggested = any(choice.suggested == row.name for choice in quote.run.choices)
            speed = (row.total_speedup or 0) if row.verdict == "pays-off" else 0
            same_load = bool(evidence and evidence.batch_size == row.batch_size)
            return as_stored, same_load, suggested, speed, -len(row.techniques)

        scheme = model.record.stored.quantization or model.scheme
        own = (cls(run, row) for run in runs for row in run.variants if measures(row, model) and row.scheme == scheme)
        alone = [quote for quote in own if not any(isinstance(each, str) for each in quote.row.techniques.values())]
        return max(alone, key=rank, default=None)

    @property
    def settings(self) -> Settings:
        return replace(self.run.settings, runtime=self.row.runtime, techniques=self.row.techniques)


def python_snippet(model: Checkpoint, settings: Settings, repo_id: str, revision: str | None) -> str:
    """Every setting is written out, so that a reader sees it. What the folder stores besides is turned off."""
    stored = model.record.stored
    loading: dict[str, object] = {"runtime": None if model.export_target else settings.runtime}
    loading |= {each.name: each.off for each in TECHNIQUES if each.name in stored.techniques} | settings.techniques
    decoding = {"language": settings.language, "languages": settings.languages}
    if not (settings.language or settings.languages) and (stored.language or stored.languages):
        decoding["language"] = "auto"
    variables = [f"os.environ[{_source(name)}] = {_source(value)}" for name, value in settings.environment.items()]
    lines = [
        *["import os", ""] * bool(variables),
        "import whisperq",
        DOWNLOAD,
        "",
        *variables,
        f"model = whisperq.load(snapshot_download({hub_arguments(repo_id, revision)}){_keywords(loading)})",
        f'print(model.transcribe("speech.wav"{_keywords(decoding)}).text)',
    ]
    return "\n".join(lines) + "\n"


def _keywords(options: Mapping[str, object]) -> str:
    """A name comes from a file, and must not be able to add code."""
    given = {name: value for name, value in options.items() if value is not None and name.isidentifier()}
    return "".join(f", {name}={_source(value)}" for name, value in given.items())


def _source(value: object) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value)
