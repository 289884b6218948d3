"""The most that whisperq takes in. Each is far above real use, and is checked before the memory or time is spent."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from whisperq.errors import InputError

LINE_CHARACTERS = 2_000_000  # a day of speech is about 1.3 million
MANIFEST_BYTES = 4_000_000_000
WHOLE_FILE_BYTES = 64_000_000  # JSON that is read at once
YAML_BYTES = 1_000_000
YAML_DEPTH = 32
YAML_VALUES = 100_000  # with every alias written out
AUDIO_HOURS = 48
SCORED_HOURS = 4  # a transcribed recording is evaluated whole, in memory
SAMPLE_RATES = range(1_000, 768_001)


def check_size(path: Path, most: int, way_out: str) -> None:
    if (size := path.stat().st_size) > most:
        raise InputError(f"{path} is {size / 1e6:,.1f} MB, and the limit is {most / 1e6:,.0f} MB. {way_out}")


def check_yaml(text: str, where: str) -> None:
    """Reads the events alone, so that nothing is built from a document that is too deep, or grows through aliases."""
    import yaml

    opened: list[tuple[str | None, int]] = []  # (anchor, values before it)
    sizes: dict[str | None, int] = {}
    values = 0
    event: Any
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = YAML_VALUES  # until it ends: one that holds itself is endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > YAML_DEPTH or values > YAML_VALUES:
            raise InputError(
                f"{where}, line {event.start_mark.line + 1} passes the limit of {YAML_DEPTH} levels or "
                f"{YAML_VALUES:,} values, counting aliases. Simplify it."
            )


def positive_setting(variable: str, default: float, unit: str) -> float:
    """A limit that the environment may set."""
    with suppress(ValueError):
        if 0 < (value := float(os.environ.get(variable) or default)) < float("inf"):
            return value
    raise InputError(f"{variable} must be a number of {unit}, above 0.")
