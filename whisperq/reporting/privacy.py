"""What may leave this machine.

Records are rebuilt from the fields that are known to be safe, and not searched for those that are not:
a path, a variant's name or a comment in a recipe can each hold a person's name.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import constants

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.portable import CONFIGS, plain_recipe, scrubbed
from whisperq.checkpoint.record import RECORD, CalibrationRecord, RecipeRecord, Record
from whisperq.decoding.techniques import suffix_of
from whisperq.errors import InputError
from whisperq.reporting.public import NO_PROMPT
from whisperq.system.files import read_json, shipped_recipes

Files = dict[str, Path | bytes]

_SAFE_FIELDS = "format_version kind base_revision base_digest scheme sinks digest pruning check".split()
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
    public = Record(**safe, base_model=on_hub or base_model, base_card=scrubbed(card))
    if recipe := record.recipe:
        content, shipped = yaml.safe_load(recipe.yaml), shipped_recipes().get(recipe.name)
        ours = shipped is not None and yaml.safe_load(shipped.read_text(encoding="utf-8")) == content
        public = replace(public, recipe=RecipeRecord(recipe.name if ours else "custom", plain_recipe(recipe.yaml)))
    if data := record.calibration:
        public = replace(public, calibration=CalibrationRecord(**{name: getattr(data, name) for name in _SAFE_OF_DATA}))
    return public


def public_model(model: Checkpoint) -> Checkpoint:
    """Without its prompt, its evaluation's file, and its draft, which is another model with a licence of its own."""
    record, stored = model.record, model.record.stored
    techniques = {name: value for name, value in stored.techniques.items() if name not in ("draft", "draft_fold")}
    if evidence := record.evidence:
        name = (stored.quantization or model.scheme) + suffix_of(techniques)
        evidence = replace(evidence, row=name, summary=NO_PROMPT if stored.prompt else None)
        evidence = replace(evidence, speedup=None, speedup_ci=None) if "draft" in stored.techniques else evidence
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
        files[name] = _json(scrubbed(read_json(path))) if name in CONFIGS else path
    record = model.record
    if model.export_target:
        record = replace(record, checkpoint=provenance, head_recordings=None)
    else:
        record = replace(provenance, settings=record.settings, evidence=record.evidence, files=record.files)
    files[RECORD] = _json(record.to_json())
    if "recipe.yaml" in files:
        files["recipe.yaml"] = provenance.recipe.yaml.encode() if provenance.recipe else b""
    return files


def check_nothing_private(files: Files) -> None:
    """A last look at the text that we wrote or rewrote, since some of it came from the command line."""
    homes = [f"{home}/" for home in (Path.home(), Path(constants.HF_HOME)) if home.name]
    secrets = {"an access token": r"\bhf_[A-Za-z0-9]{30,}", "a local path": "|".join(map(re.escape, homes))}
    for name, content in files.items():
        for what, pattern in secrets.items():
            if isinstance(content, bytes) and re.search(pattern, content.decode()):
                raise InputError(f"{name} would publish {what}. Remove it from that file, or from the options.")


def _json(content: Any) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
