"""What a model's own card says about it."""

import re
from pathlib import Path
from typing import Any

from whisperq.system.limits import YAML_BYTES, check_yaml


def read_card(folder: Path) -> dict[str, Any]:
    """The licence and languages in the front matter of README.md. A card that cannot be read says nothing."""
    import yaml

    try:
        with (folder / "README.md").open(encoding="utf-8-sig") as file:
            block = re.match(r"\s*---[ \t]*\n(.*?)\n---", file.read(YAML_BYTES), re.DOTALL)
        check_yaml(block[1] if block else "", "README.md")
        # The base loader leaves every value as text. Otherwise `no`, which is Norwegian, would be False.
        content = yaml.load(block[1], yaml.BaseLoader) if block else None
    except (OSError, ValueError, yaml.YAMLError, RecursionError):
        return {}
    if not isinstance(content, dict):
        return {}

    def texts(key: str) -> list[str]:
        values = content.get(key)
        return [value for value in (values if isinstance(values, list) else [values]) if isinstance(value, str)]

    found = {key: " ".join(texts(key)[:1]) for key in ("license", "license_name", "license_link")}
    return {key: value for key, value in (*found.items(), ("language", texts("language"))) if value}
