"""The model card. It is given only what may be published."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from huggingface_hub import EvalResult, ModelCardData
from huggingface_hub.repocard_data import eval_results_to_model_index

from whisperq.checkpoint import Checkpoint, Record
from whisperq.decoding.techniques import TECHNIQUES
from whisperq.diagnose.work import share_pruned
from whisperq.reporting import tables
from whisperq.reporting.markdown import bullets, code_block, escape, opening, table
from whisperq.reporting.notes import notes_for
from whisperq.reporting.public import Quote, measures, python_snippet
from whisperq.reporting.reasons import explain
from whisperq.reporting.report import Report
from whisperq.runtimes import EXPORTERS, RUNTIMES
from whisperq.runtimes.base import Usage
from whisperq.runtimes.placing import as_flags
from whisperq.scoring.rows import Row
from whisperq.system.files import signed
from whisperq.system.tables import Table, megabytes

_WITH_WHISPERQ = "With whisperq, on real low-precision kernels where the machine has them:"
_OTHER_PROGRAMS = (
    "The other ways below decode with their own loops, and read none of whisperq's stored settings, "
    "so their text and speed may differ from those of the snippet above."
)
_TASK = "automatic-speech-recognition"
_LANGUAGE_CODE = re.compile("[a-z]{2,3}|multilingual")


def render_card(
    model: Checkpoint, provenance: Record, runs: Sequence[Report] | None, repo_id: str, revision: str | None
) -> str:
    target = model.export_target  # a checkpoint is read by the runtimes that have no export
    readers = [own for name, own in RUNTIMES.items() if (name == target if target else name not in EXPORTERS)]
    quote = Quote.of(runs or (), model)
    settings = quote.settings if quote else model.record.stored
    as_quoted = replace(model, record=replace(model.record, settings=settings))
    usages = [usage for runtime in readers if (usage := runtime.usage(as_quoted, repo_id, revision))]
    library, name = next((usage.library for usage in usages if usage.library), None), repo_id.partition("/")[2]
    header = _metadata(model, provenance, runs or (), name, library, usages).to_yaml()
    blocks = [f"---\n{header}\n---", *(opening(runs[0], steps=False) if runs else ())]
    blocks += [f"# {escape(name)}", _summary(model, provenance, library), *_cautions(model, provenance), "## Results"]
    for run in runs or ():
        blocks += [*_results(run, model, opens=run is not (runs or ())[0]), *_serving(run, model, repo_id, revision)]
    if not runs:
        blocks.append("**Not evaluated.** Nothing is claimed about the accuracy or the speed of these weights.")
    blocks += ["## Use it", _lead(quote), code_block("python", python_snippet(model, settings, repo_id, revision))]
    if quote and (stored := model.record.stored.techniques) and stored != settings.techniques:
        blocks.append(escape(f"With no arguments it runs with its stored {as_flags(stored)}, which is not that row."))
    if usages and (quote or settings.techniques):
        blocks.append(_OTHER_PROGRAMS)
    for usage in usages:
        blocks += [usage.lead, usage.code and code_block(usage.language, usage.code)]
    if model.record.deviations:
        blocks.append(escape(f"Beyond the checkpoint, this format has: {'; '.join(model.record.deviations)}."))
    blocks += ["## How it was made", *_history(model, provenance)]
    return signed("\n\n".join(block for block in blocks if block) + "\n\n")


def _lead(quote: Quote | None) -> str:
    if quote is None:
        return _WITH_WHISPERQ
    row = quote.row
    figures = [f"{row.total_speedup:.2f}x the speed of {row.plain}"] if row.baseline and row.total_speedup else []
    if row.error_rate is not None and not tables.is_partial(row, quote.run):
        figures.append(f"{tables.metric_name(quote.run)} {row.error_rate:.2f}%")
    if row.batch_size > 1:
        figures.append(f"in batches of {row.batch_size}")
    return f"With whisperq, this runs the row **{escape(row.name)}** ({escape(', '.join([*figures, row.verdict]))}):"


def _cautions(model: Checkpoint, provenance: Record) -> list[str]:
    evidence, found = model.record.evidence, []
    if evidence and evidence.caution:
        found.append(f"This repository {evidence.caution}.")
    if check := provenance.check:
        found += [f"When it was checked against float on {check.clips} clip(s): {each}" for each in check.warnings]
    return [f"**Watch out.** {escape(text)}" for text in found]


def _metadata(
    model: Checkpoint, provenance: Record, runs: Sequence[Report], name: str, library: str | None, usages: list[Usage]
) -> ModelCardData:
    card, vocabulary, quantized = provenance.base_card or {}, model.vocabulary, model.scheme != "float"
    known = [vocabulary.default_language] if vocabulary.default_language else list(vocabulary.languages) or ["en"]
    calibrated_on = provenance.calibration and provenance.calibration.hub_id
    tags = ["whisper", "whisperq", *(["quantized", model.scheme] if quantized else [])]
    results = [own for run in runs if (own := _indexed(run, model))]
    metadata = ModelCardData(
        base_model=provenance.base_model,
        base_model_relation="quantized" if quantized and provenance.base_model else None,
        **{key: card[key] for key in ("license", "license_name", "license_link") if card.get(key)},
        language=[code for code in card.get("language") or () if _LANGUAGE_CODE.fullmatch(code)] or known,
        library_name=library or "whisperq",
        pipeline_tag=_TASK,
        tags=[*tags, model.export_target or "compressed-tensors", *(tag for usage in usages for tag in usage.tags)],
        datasets=[calibrated_on.partition(":")[0]] if calibrated_on else None,
        metrics=sorted({result.metric_type for own in results for result in own}) or None,
    )
    if results:  # run by run: given all at once, two folders of audio would be merged into one data set
        indexed = [entry for own in results for entry in eval_results_to_model_index(name, own)[0]["results"]]
        metadata["model-index"] = [{"name": name, "results": indexed}]
    return metadata


def _indexed(run: Report, model: Checkpoint) -> list[EvalResult]:
    """Leaderboards read these with no context. So: one for each runtime, plainly decoded, on unseen transcripts."""
    plain: dict[str, Row] = {}
    for row in run.variants:
        if measures(row, model) and not (row.techniques or run.scoring.unusable):
            plain.setdefault(row.runtime, row)
    data = run.data
    name, config, split = (*(data.hub_id or "").split(":"), "", "")[:3]
    kind = name or ("synthetic" if data.synthetic else "custom")
    title = f"{data.source} ({run.scoring.clips} {'synthetic ' * data.synthetic}clips)"
    result = partial(EvalResult, _TASK, kind, title, dataset_config=config or None, dataset_split=split or None)
    return [
        result(run.scoring.metric, round(row.error_rate, 2), metric_name=f"{tables.metric_name(run)} ({_how(row)})")
        for row in plain.values()
        if row.error_rate is not None and run.scoring.metric != "disagreement"
    ]


def _how(row: Row) -> str:
    """The runtime, and all that it did beyond the checkpoint."""
    extras = [
        *row.deviations,
        *(each.on_a_card.format(row.techniques[name]) for name, each in TECHNIQUES.items() if name in row.techniques),
    ]
    return "; ".join([f"{row.runtime} on {row.device}", *extras])


def _summary(model: Checkpoint, provenance: Record, library: str | None) -> str:
    base = f"`{provenance.base_model}`" if provenance.base_model else "A Whisper model"
    made = {"float": "in float", "mixed": "quantized with a mixed scheme"}.get(model.scheme)
    made = made or f"quantized with {model.scheme.upper()}"
    form = f"an export for whisperq's {model.export_target} runtime" if model.export_target else "compressed-tensors"
    if model.export_target and library:
        form = f"an export for {library}"
    return (
        f"{base}, {made}, as {form}. Its weight files are {model.size_bytes / 1e6:,.0f} MB, "
        f"against {model.shape.float16_bytes / 1e6:,.0f} MB for the model in float16."
    )


def _results(run: Report, model: Checkpoint, opens: bool) -> list[str]:
    data, scoring, own = run.data, run.scoring, [row for row in run.variants if measures(row, model)]
    main = tables.every_row(run)
    header = [*main.header, "runtime, and deviations from the checkpoint"]
    lines = [[*cells, _how(row)] for cells, row in zip(main.rows, run.variants, strict=True)]
    notes = notes_for(run)
    for size, runtime in {megabytes(row.compared_bytes): row.runtime for row in own if row.compared_bytes}.items():
        if size != megabytes(model.size_bytes):
            basis = "the weights in float16" if model.scheme == "float" else f"what {runtime} loads"
            notes.append(
                f"The table's {size} MB is the size of {basis}. "
                f"The weight files in this repository are {megabytes(model.size_bytes)} MB."
            )
    notes.append(f"Only {', '.join(scoring.languages)} was measured. Other languages, audio and hardware may differ.")
    return [
        f"### {escape(tables.hardware(run))}",
        *(opening(run, steps=False) if opens else ()),
        bullets([f"**{escape(row.name)}: {row.verdict}.** {escape(explain(row, run))}" for row in own]),
        escape(f"Measured on {data.source}: {tables.amount(run)}."),
        table(Table(header, lines, (*main.text_columns, len(main.header)))),
        escape(f"{tables.legend(run)} {tables.every_rows_legend(run)}"),
        bullets([escape(note) for note in notes]),
        escape(tables.provenance(run)),
    ]


def _serving(run: Report, model: Checkpoint, repo_id: str, revision: str | None) -> list[str]:
    commands = {
        RUNTIMES[row.runtime].published_command(row.serve_command, repo_id, revision)
        for row in run.variants
        if row.serve_command and row.runtime in RUNTIMES and measures(row, model)
    }
    blocks = [code_block("sh", command) for command in sorted(filter(None, commands))]
    return blocks and ["To serve these weights with the settings that were timed on this hardware:", *blocks]


def _history(model: Checkpoint, provenance: Record) -> list[str]:
    facts = []
    if provenance.base_revision:
        facts.append(f"Base model: {provenance.base_model} at {provenance.base_revision}.")
    if (card := provenance.base_card or {}).get("license"):
        facts.append(f"Licence: {card.get('license_name') or card['license']}.")
    if data := provenance.calibration:
        source = data.hub_id or ("synthetic speech" if data.synthetic else "the publisher's own audio")
        text = "the float model's own transcripts" if data.text == "model" else "the data's transcripts"
        facts.append(
            f"Calibration: {data.clips} clips ({data.seconds / 60:.1f} minutes) of {source}, "
            f"in {', '.join(data.languages)}, with {text}. Seed {provenance.seed}."
        )
    if pruning := provenance.pruning:
        shape, layers = model.shape, model.shape.encoder_layers
        facts.append(
            f"Pruned: the encoder keeps {sum(pruning.heads):,} of {layers * shape.encoder_heads:,} heads and "
            f"{sum(pruning.neurons):,} of {layers * shape.encoder_ffn:,} neurons, which saves "
            f"{share_pruned(model.pruned_shape):.0%} of its work in whisperq's onnx and torch runtimes. Other programs "
            "compute the zeros that stand for the rest. Speech unlike the calibration's may lose more."
        )
    if (check := provenance.check) and check.divergence is not None:
        facts.append(
            f"Checked after saving, on {check.clips} clip(s) that calibration did not see: it diverges from float by "
            f"{check.divergence:.1f} millinats a token."
        )
    if versions := provenance.versions:
        facts.append(f"Made with {', '.join(map(' '.join, versions.items()))}.")
    facts.append(f"Digest of the checkpoint's weights: {model.digest[:16]}.")
    recipe = provenance.recipe
    listing = [f"The llm-compressor recipe ({recipe.name}):", code_block("yaml", recipe.yaml)] if recipe else []
    return [bullets([escape(fact) for fact in facts]), *listing]
