"""The model card. It is given only what may be published."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from whisperq.checkpoint import Checkpoint
from whisperq.evaluation.reasons import METRIC_NAMES
from whisperq.evaluation.report import Report, Row
from whisperq.files import signed
from whisperq.reporting import snippets, tables
from whisperq.reporting.markdown import bullets, escape, table
from whisperq.reporting.tables import Table
from whisperq.runtimes.vllm.names import unreachable_layers

_TASK = "automatic-speech-recognition"
_LANGUAGE_CODE = re.compile("[a-z]{2,3}|multilingual")


def measures(row: Row, model: Checkpoint) -> bool:
    """Whether the row ran these very weights. An export runs in one runtime only."""
    return (row.weights_digest, row.scheme) == (model.digest, model.scheme) and model.export_target in (
        None,
        row.runtime,
    )


def render_card(
    model: Checkpoint, provenance: dict[str, Any], runs: Sequence[Report] | None, repo_id: str, revision: str | None
) -> str:
    header = yaml.safe_dump(_metadata(model, provenance, runs or (), repo_id), sort_keys=False, allow_unicode=True)
    blocks = [f"---\n{header}---", f"# {escape(repo_id.partition('/')[2])}", _summary(model, provenance), "## Results"]
    for run in runs or ():
        blocks += _results(run, model)
    if not runs:
        blocks.append("**Not evaluated.** Nothing is claimed about the accuracy or the speed of these weights.")
    blocks += ["## Use it", *_usage(model, repo_id, revision), "## How it was made", *_making(model, provenance)]
    return signed("\n\n".join(block for block in blocks if block) + "\n\n")


def _metadata(model: Checkpoint, provenance: dict[str, Any], runs: Sequence[Report], repo_id: str) -> dict[str, Any]:
    card, vocabulary, quantized = provenance["base_card"], model.vocabulary, model.scheme != "float"
    known = [vocabulary.default_language] if vocabulary.default_language else list(vocabulary.languages) or ["en"]
    calibrated_on = (provenance.get("calibration") or {}).get("hub_id")
    tags = ["whisper", "whisperq", *(["quantized", model.scheme] if quantized else [])]
    tags += [model.export_target] if model.export_target else ["compressed-tensors", *["vllm"] * _suits_vllm(model)]
    target = snippets.TARGETS.get(model.export_target or "")
    results = [result for run in runs for result in _indexed(run, model)]
    fields = {
        "base_model": provenance["base_model"],
        "base_model_relation": "quantized" if quantized and provenance["base_model"] else None,
        **{key: card.get(key) for key in ("license", "license_name", "license_link")},
        "language": [code for code in card.get("language") or () if _LANGUAGE_CODE.fullmatch(code)] or known,
        "library_name": target.library if target else "whisperq" if model.export_target else "transformers",
        "pipeline_tag": _TASK,
        "tags": tags,
        "datasets": calibrated_on and [calibrated_on.partition(":")[0]],
        "metrics": sorted({metric["type"] for result in results for metric in result["metrics"]}),
        "model-index": results and [{"name": repo_id.partition("/")[2], "results": results}],
    }
    return {key: value for key, value in fields.items() if value}


def _indexed(run: Report, model: Checkpoint) -> list[dict[str, Any]]:
    """Leaderboards read these with no context. So: one for each runtime, plainly decoded, on unseen transcripts."""
    plain: dict[str, Row] = {}
    for row in run.variants:
        if measures(row, model) and not (row.fold or row.draft or row.calibration_overlap):
            plain.setdefault(row.runtime, row)
    metrics = [
        {"type": row.metric, "value": round(row.error_rate, 2), "name": f"{METRIC_NAMES[row.metric]} ({_how(row)})"}
        for row in plain.values()
        if row.error_rate is not None and row.metric != "disagreement"
    ]
    data = run.data
    name, config, split = (*(data.hub_id or "").split(":"), "", "")[:3]
    dataset = {
        "type": name or ("synthetic" if data.synthetic else "custom"),
        "name": f"{data.source} ({run.scoring.clips} {'synthetic ' * data.synthetic}clips)",
        **{key: value for key, value in (("config", config), ("split", split)) if value},
    }
    return [{"task": {"type": _TASK}, "dataset": dataset, "metrics": metrics}] if metrics else []


def _how(row: Row) -> str:
    """The runtime, and all that it did beyond the checkpoint."""
    extras = [*row.deviations, *([f"padding folded by {row.fold}"] if row.fold else []), *["drafted"] * bool(row.draft)]
    return "; ".join([f"{row.runtime} on {row.device}", *extras])


def _summary(model: Checkpoint, provenance: dict[str, Any]) -> str:
    base = f"`{provenance['base_model']}`" if provenance["base_model"] else "A Whisper model"
    made = (
        "in float"
        if model.scheme == "float"
        else f"quantized with {'a mixed scheme' if model.scheme == 'mixed' else model.scheme.upper()}"
    )
    form = f"an export for whisperq's {model.export_target} runtime" if model.export_target else "compressed-tensors"
    if target := snippets.TARGETS.get(model.export_target or ""):
        form = f"an export for {target.library}"
    return (
        f"{base}, {made}, as {form}. The weights are {model.size_bytes / 1e6:,.0f} MB, "
        f"against {model.shape.float16_bytes / 1e6:,.0f} MB for the model in float16."
    )


def _results(run: Report, model: Checkpoint) -> list[str]:
    data, scoring, own = run.data, run.scoring, [row for row in run.variants if measures(row, model)]
    main = tables.main_table(run)
    lines = [[*cells, _how(row)] for cells, row in zip(main.rows, run.variants, strict=True)]
    notes = list(run.notes)
    if overlap := max(row.calibration_overlap for row in own):
        notes.insert(0, f"These weights were calibrated on {overlap} of the evaluated recordings, which flatters them.")
    notes.append(f"Only {', '.join(scoring.languages)} was measured. Other languages, audio and hardware may differ.")
    return [
        f"### {escape(tables.hardware(run))}",
        bullets([f"**{escape(row.name)}: {row.verdict}.** {escape(row.reason)}" for row in own]),
        escape(f"Measured on {data.source}: {tables.amount(run)}."),
        table(
            Table(
                [*main.header, "runtime, and deviations from the checkpoint"],
                lines,
                (*main.text_columns, len(main.header)),
            )
        ),
        escape(tables.legend(run)),
        bullets([escape(note) for note in notes]),
        escape(tables.provenance(run)),
    ]


def _suits_vllm(model: Checkpoint) -> bool:
    return model.weights.tied and not unreachable_layers(model)


def _usage(model: Checkpoint, repo_id: str, revision: str | None) -> list[str]:
    where = f'"{repo_id}"' + (f', revision="{revision}"' if revision else "")  # neither can hold a quote
    blocks = [
        "With whisperq, on real low-precision kernels where the machine has them:",
        _code("python", snippets.WHISPERQ.format(where=where)),
    ]
    if target := snippets.TARGETS.get(model.export_target or ""):
        code = target.snippet(where, model)
        blocks += [f"With {target.client}:", _code("python", code)]
        if deviations := model.record["deviations"]:
            blocks.append(escape(f"Beyond the checkpoint, this format has: {'; '.join(deviations)}."))
    if model.export_target:
        return blocks
    if _suits_vllm(model):
        command = shlex.join(["vllm", "serve", repo_id, *(["--revision", revision] if revision else [])])
        blocks += ["With vLLM, as an OpenAI-compatible server:", _code("sh", command)]
    else:
        blocks.append(
            "**Do not load this in vLLM**, which would build some of its layers wrongly, perhaps with no error."
        )
    lead = "With transformers and compressed-tensors. This computes in float, so it saves no time:"
    return [*blocks, lead, _code("python", snippets.TRANSFORMERS.format(where=where))]


def _making(model: Checkpoint, provenance: dict[str, Any]) -> list[str]:
    facts = []
    if provenance["base_revision"]:
        facts.append(f"Base model: {provenance['base_model']} at {provenance['base_revision']}.")
    if licence := provenance["base_card"].get("license"):
        facts.append(f"Licence: {provenance['base_card'].get('license_name') or licence}.")
    if data := provenance.get("calibration"):
        source = data["hub_id"] or ("synthetic speech" if data["synthetic"] else "the publisher's own audio")
        text = "the float model's own transcripts" if data["text"] == "model" else "the data's transcripts"
        facts.append(
            f"Calibration: {data['clips']} clips ({data['seconds'] / 60:.1f} minutes) of {source}, "
            f"in {', '.join(data['languages'])}, with {text}. Seed {provenance['seed']}."
        )
    if versions := provenance.get("versions"):
        facts.append(f"Made with {', '.join(map(' '.join, versions.items()))}.")
    facts.append(f"Digest of the checkpoint's weights: {model.digest[:16]}.")
    recipe = provenance.get("recipe")
    listing = [f"The llm-compressor recipe ({recipe['name']}):", _code("yaml", recipe["yaml"])] if recipe else []
    return [bullets([escape(fact) for fact in facts]), *listing]


def _code(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
