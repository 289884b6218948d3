"""What may leave this machine.

Records and reports are rebuilt from the fields that are known to be safe, and not searched for those that are not:
a path, a variant's name or a comment in a recipe can each hold a person's name.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import constants

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import RECORD, CalibrationRecord, RecipeRecord, Record
from whisperq.errors import InputError
from whisperq.evaluation.judge import give_verdicts
from whisperq.evaluation.loads import load_suffix
from whisperq.evaluation.notes import notes_for
from whisperq.evaluation.report import Report
from whisperq.options import Budget
from whisperq.quantization.recipes import shipped_recipes
from whisperq.reporting.snippet import measures
from whisperq.runtimes.variant import suffix_of
from whisperq.scoring.rows import Row
from whisperq.scoring.slices import LANGUAGE
from whisperq.system.files import read_json
from whisperq.techniques.table import TECHNIQUES

Files = dict[str, Path | bytes]

# transformers leaves the paths that it loaded from in these.
_CONFIGS = ("config.json", "generation_config.json", "tokenizer_config.json")
_PRIVATE_KEY = re.compile(r"_?name_or_path|.*_(file|dir|path)|(use_auth_|hf_|hub_)?token")
_PATH = re.compile(r"(~|\.{1,2}|[A-Za-z]:)?[/\\]\w")
_NO_PROMPT = "Every row was given a prompt, which is not published. Without it, the text may differ."

_SAFE_FIELDS = "format_version kind base_revision base_digest scheme sinks digest check".split()
_SAFE_FIELDS += "seed device threads versions files".split()
_SAFE_OF_DATA = "hub_id synthetic clips seconds languages text fingerprint".split()


def public_provenance(record: Record, base_model: str | None, license: str | None) -> Record:
    on_hub = record.base_model if record.base_revision else None
    if on_hub and base_model not in (None, on_hub):
        raise InputError(f"These weights were made from {on_hub}, and not {base_model}. Drop --base-model.")
    card = record.base_card or {}
    if license and license != card.get("license"):
        card = {"license": license, "language": card.get("language")}
    safe = {name: getattr(record, name) for name in _SAFE_FIELDS}
    public = Record(**safe, base_model=on_hub or base_model, base_card=_scrubbed(card))
    if recipe := record.recipe:
        content, shipped = yaml.safe_load(recipe.yaml), shipped_recipes().get(recipe.name)
        ours = shipped is not None and yaml.safe_load(shipped.read_text(encoding="utf-8")) == content
        text = yaml.safe_dump(_scrubbed(content), sort_keys=False)  # loading and dumping drops the comments
        public = replace(public, recipe=RecipeRecord(recipe.name if ours else "custom", text))
    if data := record.calibration:
        public = replace(public, calibration=CalibrationRecord(**{name: getattr(data, name) for name in _SAFE_OF_DATA}))
    return public


def public_model(model: Checkpoint) -> Checkpoint:
    """Without its prompt, its evaluation's file, and its draft, which is another model with a licence of its own."""
    record, stored = model.record, model.record.stored
    helpers = {name for name, value in stored.techniques.items() if isinstance(value, str)}
    lost = {option.name for kind in TECHNIQUES if kind.name in helpers for option in kind.options()}
    techniques = {name: value for name, value in stored.techniques.items() if name not in lost}
    if evidence := record.evidence:
        name = (stored.quantization or model.scheme) + suffix_of(techniques)
        evidence = replace(evidence, row=name, summary=_NO_PROMPT if stored.prompt else None)
        evidence = replace(evidence, speedup=None, speedup_ci=None) if lost else evidence
    settings = record.settings and replace(stored, techniques=techniques, prompt=None)
    files = sorted([*record.model_files, RECORD])
    return replace(model, record=replace(record, settings=settings, evidence=evidence, files=files))


def public_files(model: Checkpoint, provenance: Record) -> Files:
    """Only the files that whisperq wrote. Whatever else was put in the folder stays here."""
    files: Files = {}
    for name in model.record.files:
        path = model.folder / name
        if not path.is_file():
            raise InputError(f"{model.folder} lacks {name}. Copy the whole folder, or make it again.")
        files[name] = _json(_scrubbed(read_json(path))) if name in _CONFIGS else path
    record = model.record
    if model.export_target:
        record = replace(record, checkpoint=provenance, head_recordings=None)
    else:
        record = replace(provenance, settings=record.settings, evidence=record.evidence, files=record.files)
    files[RECORD] = _json(record.to_json())
    if "recipe.yaml" in files:
        files["recipe.yaml"] = provenance.recipe.yaml.encode() if provenance.recipe else b""
    return files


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
        name = row.scheme if row.weights_digest in (model.digest, base_digest) else f"another {row.scheme} model"
        name += f"-{row.runtime}" if row.runtime != rows[0].runtime else ""
        name += suffix_of(row.techniques) + load_suffix(row.batch_size, None)
        names[row.name] = name if name not in names.values() else f"{name} ({len(names) + 1})"
    for place, row in enumerate(rows):  # a setting that is text may be a path
        settings = {name: name if isinstance(setting, str) else setting for name, setting in row.techniques.items()}
        slices = tuple(
            part if part.by == LANGUAGE else replace(part, by="slice", value=str(at))
            for at, part in enumerate(row.slices, 1)
        )
        rows[place] = replace(row.renamed(names), model="", techniques=settings, worst_clips=(), slices=slices)
    unnamed = "whisperq's synthetic demo set" if run.data.synthetic else "the publisher's own audio"
    data = replace(run.data, source=dataset_name or run.data.hub_id or unnamed, notes=(), example=None)
    notes = notes_for(data, run.scoring, rows, lines=())
    if was_prompted(run):
        notes += (_NO_PROMPT,)
    if any(row.terms or any(part.by != LANGUAGE for part in row.slices) for row in rows):
        notes += ("The terms and the slices' values may be private, and are not published.",)
    run = replace(run, settings=replace(run.settings, prompt=None), dropped={}, best=None)
    public = replace(run, data=data, notes=notes, variants=tuple(rows), price_per_hour=None, invocation=None)
    return give_verdicts(public, Budget())


def was_prompted(run: Report) -> bool:
    return bool(run.settings.prompt or (run.invocation and run.invocation.options.get("prompt")))


def check_nothing_private(files: Files) -> None:
    """A last look at the text that we wrote or rewrote, since some of it came from the command line."""
    homes = [f"{home}/" for home in (Path.home(), Path(constants.HF_HOME)) if home.name]
    secrets = {"an access token": r"\bhf_[A-Za-z0-9]{30,}", "a local path": "|".join(map(re.escape, homes))}
    for name, content in files.items():
        for what, pattern in secrets.items():
            if isinstance(content, bytes) and re.search(pattern, content.decode()):
                raise InputError(f"{name} would publish {what}. Remove it from that file, or from the options.")


def _scrubbed(content: Any) -> Any:
    def private(key: Any, value: Any) -> bool:
        # `content` is an added token, which may start with a slash.
        return isinstance(value, str) and bool(
            _PRIVATE_KEY.fullmatch(str(key)) or (key != "content" and _PATH.match(value))
        )

    if isinstance(content, dict):
        return {key: _scrubbed(value) for key, value in content.items() if not private(key, value)}
    return [_scrubbed(value) for value in content if not private("", value)] if isinstance(content, list) else content


def _json(content: Any) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
