"""A report as strangers may see it. It is rebuilt, since a path, a row's name or a slice's value can name a person."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import Settings
from whisperq.decoding.techniques import TECHNIQUES, suffix_of
from whisperq.errors import InputError
from whisperq.evaluation.loads import load_suffix
from whisperq.options import Budget
from whisperq.reporting.next_steps import judged_again
from whisperq.reporting.report import Report
from whisperq.runtimes import RUNTIMES
from whisperq.runtimes.base import DOWNLOAD, hub_arguments
from whisperq.scoring.rows import Row
from whisperq.scoring.slices import LANGUAGE

NO_PROMPT = "Every row was given a prompt, which is not published. Without it, the text may differ."


def public_report(runs: Sequence[Report], model: Checkpoint, dataset_name: str | None) -> list[Report]:
    """Each run's rows for these weights, with their baselines: renamed, and with no clips or transcripts."""
    found = [(run, own) for run in runs if (own := [row for row in run.variants if measures(row, model)])]
    if not found:
        runtime = f" in the {model.export_target} runtime" if model.export_target else ""
        raise InputError(
            f"That report belongs to other weights: none of its rows ran {model.name}{runtime}. "
            f"Measure these with: whisperq evaluate FLOAT_MODEL {model.name} --data SRC --out DIR"
        )
    return [_public_run(run, own, model, dataset_name) for run, own in found]


def _public_run(run: Report, own: list[Row], model: Checkpoint, dataset_name: str | None) -> Report:
    needed = {run.variants[0].name} | {name for row in own for name in (row.name, *row.references)}
    needed |= {name for row in run.variants if row.name in needed for name in row.references}
    rows = [row for row in run.variants if row.name in needed]
    names: dict[str | None, str] = {}
    base_digest = model.provenance.base_digest
    for row in rows:
        # A baseline that is not the model's own source must not pass for it.
        known = row.weights_digest in (model.digest, base_digest) or any(row.name == each.unpruned for each in own)
        name = row.scheme + "-pruned" * (row.pruned is not None) if known else f"another {row.scheme} model"
        name += f"-{row.runtime}" if row.runtime != rows[0].runtime else ""
        name += suffix_of(row.techniques) + load_suffix(row.batch_size, None)
        names[row.name] = name if name not in names.values() else f"{name} ({len(names) + 1})"
    for place, row in enumerate(rows):  # a setting that is text may be a path
        settings = {name: name if isinstance(setting, str) else setting for name, setting in row.techniques.items()}
        slices = tuple(
            part if part.by == LANGUAGE else replace(part, by="slice", value=str(at))
            for at, part in enumerate(row.slices, 1)
        )
        command = row.serve_command and RUNTIMES[row.runtime].published_command(row.serve_command, ".", None)
        rows[place] = replace(
            row.renamed(names), model="", techniques=settings, worst_clips=(), slices=slices, serve_command=command
        )
    unnamed = "whisperq's synthetic demo set" if run.data.synthetic else "the publisher's own audio"
    data = replace(run.data, source=dataset_name or run.data.hub_id or unnamed, example=None)
    notes: tuple[str, ...] = (NO_PROMPT,) if was_prompted(run) or NO_PROMPT in run.notes else ()
    if any(row.terms or any(part.by != LANGUAGE for part in row.slices) for row in rows):
        notes += ("The terms and the slices' values may be private, and are not published.",)
    run = replace(run, settings=replace(run.settings, prompt=None), dropped={}, best=None)
    tried = tuple(replace(each, name=names[each.name]) for each in run.screening if each.name in names)
    public = replace(
        run, data=data, notes=notes, variants=tuple(rows), screening=tried, price_per_hour=None, invocation=None
    )
    return judged_again(public, Budget())


def was_prompted(run: Report) -> bool:
    return bool(run.settings.prompt or (run.invocation and run.invocation.options.get("prompt")))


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
        alone = [quote for quote in own if "draft" not in quote.row.techniques]
        return max(alone, key=rank, default=None)

    @property
    def settings(self) -> Settings:
        return replace(self.run.settings, runtime=self.row.runtime, techniques=self.row.techniques)


def python_snippet(model: Checkpoint, settings: Settings, repo_id: str, revision: str | None) -> str:
    """Every setting is written out, so that a reader sees it. What the folder stores besides is turned off."""
    stored = model.record.stored
    loading: dict[str, object] = {"runtime": None if model.export_target else settings.runtime}
    loading |= {name: each.off for name, each in TECHNIQUES.items() if name in stored.techniques} | settings.techniques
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
