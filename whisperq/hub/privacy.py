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

from whisperq.checkpoint import Checkpoint
from whisperq.errors import InputError
from whisperq.evaluation.judging import Terms, give_verdicts
from whisperq.evaluation.notes import notes_for
from whisperq.evaluation.report import Report, Row
from whisperq.files import RECORD, read_json
from whisperq.quantization.recipes import shipped_recipes
from whisperq.reporting.card import measures

Files = dict[str, Path | bytes]

# transformers leaves the paths that it loaded from in these.
_CONFIGS = ("config.json", "generation_config.json", "tokenizer_config.json")
_PRIVATE_KEY = re.compile(r"_?name_or_path|.*_(file|dir|path)|(use_auth_|hf_|hub_)?token")
_PATH = re.compile(r"(~|\.{1,2}|[A-Za-z]:)?[/\\]\w")
_RECORD_KEYS = ("format_version", "kind", "base_digest", "scheme", "seed", "device", "threads", "versions", "files")
_CALIBRATION_KEYS = ("hub_id", "synthetic", "clips", "seconds", "languages", "text", "fingerprint")


def public_provenance(record: dict[str, Any], base_model: str | None, license: str | None) -> dict[str, Any]:
    on_hub = record.get("base_model") if record.get("base_revision") else None
    if on_hub and base_model not in (None, on_hub):
        raise InputError(f"These weights were made from {on_hub}, and not {base_model}. Drop --base-model.")
    card = record.get("base_card") or {}
    if license and license != card.get("license"):
        card = {"license": license, "language": card.get("language")}
    public = {key: record[key] for key in _RECORD_KEYS if key in record}
    public |= {
        "base_model": on_hub or base_model,
        "base_revision": record.get("base_revision"),
        "base_card": _scrubbed(card),
    }
    if recipe := record.get("recipe"):
        content, shipped = yaml.safe_load(recipe["yaml"]), shipped_recipes().get(recipe["name"])
        ours = shipped is not None and yaml.safe_load(shipped.read_text(encoding="utf-8")) == content
        # Loading and dumping drops the comments.
        public["recipe"] = {
            "name": recipe["name"] if ours else "custom",
            "yaml": yaml.safe_dump(_scrubbed(content), sort_keys=False),
        }
    if data := record.get("calibration"):
        public["calibration"] = {key: data.get(key) for key in _CALIBRATION_KEYS}
    return public


def public_files(model: Checkpoint, provenance: dict[str, Any]) -> Files:
    """Only the files that whisperq wrote. Whatever else was put in the folder stays here."""
    files: Files = {}
    for name in model.record["files"]:
        path = model.folder / name
        if path.name != name or not path.is_file():
            raise InputError(f"{model.folder} lacks {name}. Copy the whole folder, or make it again.")
        files[name] = _json(_scrubbed(read_json(path))) if name in _CONFIGS else path
    record = {key: value for key, value in model.record.items() if key != "head_recordings"}
    files[RECORD] = _json(record | {"checkpoint": provenance} if model.export_target else provenance)
    if "recipe.yaml" in files:
        files["recipe.yaml"] = provenance["recipe"]["yaml"].encode()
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
    needed = {run.variants[0].name} | {name for row in own for name in (row.name, row.baseline, row.plain) if name}
    needed |= {name for row in run.variants if row.name in needed and (name := row.undrafted)}
    rows = [row for row in run.variants if row.name in needed]
    names: dict[str | None, str] = {}
    base_digest = model.provenance.get("base_digest")
    for row in rows:
        # A baseline that is not the model's own source must not pass for it.
        name = row.scheme if row.weights_digest in (model.digest, base_digest) else f"another {row.scheme} model"
        name += f"-{row.runtime}" if row.runtime != rows[0].runtime else ""
        name += (f"+fold{row.fold}" if row.fold else "") + ("+draft" if row.draft else "")
        name += f"@{row.batch_size}" if row.batch_size > 1 else ""
        names[row.name] = name if name not in names.values() else f"{name} ({len(names) + 1})"
    rows = [
        replace(
            row,
            name=names[row.name],
            baseline=names.get(row.baseline),
            plain=names[row.plain],
            model="",
            draft=row.draft and "draft",
            undrafted=names.get(row.undrafted),
            speculation=row.speculation and replace(row.speculation, against=names[row.undrafted]),
            worst_clips=(),
        )
        for row in rows
    ]
    unnamed = "whisperq's synthetic demo set" if run.data.synthetic else "the publisher's own audio"
    data = replace(run.data, source=dataset_name or run.data.hub_id or unnamed, notes=())
    notes = notes_for(data, run.scoring, rows, lines=())
    return give_verdicts(replace(run, data=data, notes=notes, variants=tuple(rows), price_per_hour=None), Terms())


def check_nothing_private(files: Files) -> None:
    """A last look at the text that we wrote or rewrote, since some of it came from the command line."""
    from huggingface_hub import constants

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
