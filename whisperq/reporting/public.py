"""A report as strangers may see it. It is rebuilt, since a path, a row's name or a slice's value can name a person."""

from collections.abc import Sequence
from dataclasses import replace

from whisperq.checkpoint import Checkpoint
from whisperq.errors import InputError
from whisperq.evaluation.judge import give_verdicts
from whisperq.evaluation.loads import load_suffix
from whisperq.evaluation.report import Report
from whisperq.options import Budget
from whisperq.reporting.snippet import measures
from whisperq.runtimes import RUNTIMES
from whisperq.runtimes.variant import suffix_of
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
    return give_verdicts(public, Budget())


def was_prompted(run: Report) -> bool:
    return bool(run.settings.prompt or (run.invocation and run.invocation.options.get("prompt")))
