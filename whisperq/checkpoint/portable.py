"""Taking this machine's paths out of a folder that is made to be passed on."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.checkpoint.record import RecipeRecord, Record
from whisperq.system.files import read_json

# transformers leaves the paths that it loaded from in these.
CONFIGS = ("config.json", "generation_config.json", "tokenizer_config.json")
_PRIVATE_KEY = re.compile(r"_?name_or_path|.*_(file|dir|path)|(use_auth_|hf_|hub_)?token")
_PATH = re.compile(r"(~|\.{1,2}|[A-Za-z]:)?[/\\]\w")


def without_paths(record: Record) -> Record:
    """Digests still identify the base model and the calibration's recordings."""
    data, recipe = record.calibration, record.recipe
    return replace(
        record,
        base_model=record.base_model if record.base_revision else None,
        base_card=scrubbed(record.base_card),
        calibration=data and replace(data, source=None),
        recipe=recipe and RecipeRecord(Path(recipe.name).name, plain_recipe(recipe.yaml)),
        checkpoint=record.checkpoint and without_paths(record.checkpoint),
    )


def plain_recipe(text: str) -> str:
    """With no path, and no comment."""
    import yaml

    return str(yaml.safe_dump(scrubbed(yaml.safe_load(text)), sort_keys=False))


def scrub_files(folder: Path) -> None:
    for path in filter(Path.is_file, (folder / name for name in CONFIGS)):
        if (kept := scrubbed(content := read_json(path))) != content:
            path.write_text(json.dumps(kept, indent=2) + "\n", encoding="utf-8")
    if (path := folder / "recipe.yaml").is_file():
        path.write_text(plain_recipe(path.read_text(encoding="utf-8")), encoding="utf-8")


def scrubbed(content: Any) -> Any:
    def private(key: Any, value: Any) -> bool:
        # `content` is an added token, which may start with a slash.
        return isinstance(value, str) and bool(
            _PRIVATE_KEY.fullmatch(str(key)) or (key != "content" and _PATH.match(value))
        )

    if isinstance(content, dict):
        return {key: scrubbed(value) for key, value in content.items() if not private(key, value)}
    return [scrubbed(value) for value in content if not private("", value)] if isinstance(content, list) else content
