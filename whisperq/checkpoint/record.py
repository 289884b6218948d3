"""`whisperq.json`: how a checkpoint or an export was made, and what it stores and is known to do."""

import re
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints

from whisperq.errors import InputError
from whisperq.system.files import read_json, write_json
from whisperq.system.limits import YAML_BYTES, check_yaml

RECORD = "whisperq.json"
EVALUATION, SERVE_SCRIPT = "evaluation.json", "serve.sh"  # beside the evidence of a record that has some
RECORD_VERSION = 1
_WRITTEN_AS_NULL = ("base_model", "base_revision", "calibration", "hub_id")  # other empty fields are left out


@dataclass(frozen=True)
class RecipeRecord:
    name: str
    yaml: str


@dataclass(frozen=True, kw_only=True)
class CalibrationRecord:
    source: str | None = None  # this and `recordings` are never published
    hub_id: str | None = None
    synthetic: bool
    clips: int
    seconds: float
    languages: list[str]
    text: str
    fingerprint: str
    variations: str | None = None  # on the clips, where the recipe asks for them: same-language or multilingual
    recordings: list[str] | None = None  # digests, so that `evaluate` can tell when it is given one of them


@dataclass(frozen=True, kw_only=True)
class CheckRecord:
    """The saved checkpoint against float, on clips that calibration did not see."""

    runtime: str
    clips: int
    divergence: float | None = None  # millinats a token
    empty: int = 0
    runaways: int = 0
    unrelated: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PruningRecord:
    """What each of the encoder's layers keeps. That comes first in its tensors, and the rest is zeros."""

    heads: list[int]
    neurons: list[int]
    allowance: float  # millinats a token
    divergence: float  # of the pruned float model, on calibration clips that it was not fitted to
    merging: list[float] | None = None  # its own schedule


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a folder runs, wherever its user does not say otherwise."""

    runtime: str | None = None  # of a checkpoint; an export has its target
    quantization: str | None = None  # done by that runtime as it loads
    techniques: dict[str, Any] = field(default_factory=dict)  # by option; a text names a folder inside this one
    language: str | None = None
    languages: list[str] | None = None  # that detection is limited to
    prompt: str | None = None
    environment: dict[str, str] = field(default_factory=dict)  # variables that were set to choose the kernels


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What an evaluation found about this folder with its settings. Rates are in percent, and changes in points."""

    row: str
    status: str  # proven, likely, keep, or superseded: the report was judged again, and suggests another row
    summary: str | None = None  # a caveat, in a published folder
    measured: str  # when
    hardware: str
    deviations: list[str]
    batch_size: int
    data_fingerprint: str
    clips: int | None = None
    metric: str
    error_rate: float | None = None
    error_delta: float | None = None  # this and the speed-up are against plain float
    error_delta_ci: list[float] | None = None
    worst_case_points: float | None = None
    budget: float
    speedup: float | None = None
    speedup_ci: list[float] | None = None
    undecided: str | None = None
    serve_command: str | None = None  # where the runtime has a server of its own; to be run inside the folder

    @property
    def caution(self) -> str | None:
        """Ends the sentence "The folder ...", for one that should not be served unawares."""
        if self.status == "superseded":
            return f"holds {self.row}, which its report no longer suggests"
        if self.status != "likely":
            return None
        loss = f"{max(0, self.worst_case_points or 0):.2f} points against a budget of {self.budget:.2f}"
        return f"holds {self.row}, which is only likely: its {self.undecided} is not settled, and it could lose {loss}"


@dataclass(frozen=True, kw_only=True)
class Record:
    """Empty, with no `kind`, for a folder that someone else made."""

    format_version: int | None = None
    kind: str | None = None  # checkpoint or export
    scheme: str | None = None
    sinks: list[int] | None = None  # frames of the padding that folding keeps whole
    settings: Settings | None = None
    evidence: Evidence | None = None
    # Of a checkpoint
    base_model: str | None = None
    base_revision: str | None = None
    base_digest: str | None = None
    base_card: dict[str, Any] | None = None  # its licence and languages
    recipe: RecipeRecord | None = None
    digest: str | None = None
    calibration: CalibrationRecord | None = None
    pruning: PruningRecord | None = None
    check: CheckRecord | None = None
    seed: int | None = None
    device: str | None = None
    threads: int | None = None
    versions: dict[str, str] | None = None
    # Of an export
    target: str | None = None
    whisperq: str | None = None
    weight_files: list[str] | None = None
    weight_bytes: int | None = None
    file_digests: dict[str, str] | None = None  # SHA-256 of all but its text files; earlier releases have none
    checkpoint_digest: str | None = None
    checkpoint: "Record | None" = None  # the source's own record or, for a float source, the `base_` fields
    deviations: list[str] | None = None
    head_recordings: list[str] | None = None  # digests of the audio that a rounded head was calibrated on
    encoder_sample: list[float] | None = None
    details: dict[str, Any] = field(default_factory=dict)  # all other keys, which only the target runtime reads
    files: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Record":
        if not (path := folder / RECORD).is_file():
            return cls()
        content = read_json(path)
        version = content.get("format_version")
        if not isinstance(version, int) or version > RECORD_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer whisperq. Upgrade it.")
        try:
            record: Record = _typed(content, cls, "it")
            needed = ("target", "scheme", "weight_files", "checkpoint_digest") if record.kind == "export" else ("kind",)
            if missing := [name for name in needed if not getattr(record, name)]:
                raise TypeError(f"{missing[0]} is missing")
        except TypeError as error:
            raise InputError(f"{path} is not a whole record ({error}). Restore it from the original.") from error
        return record

    @property
    def stored(self) -> Settings:
        return self.settings or Settings()

    @property
    def model_files(self) -> list[str]:
        """Its files, less the record itself, its evaluation, its script and the folder of a draft."""
        helpers = [value for value in self.stored.techniques.values() if isinstance(value, str)]
        others = RECORD, EVALUATION, SERVE_SCRIPT, *helpers
        return [name for name in self.files if name not in others and Path(name).name == name]

    @property
    def model_file(self) -> str:
        """Of an export with one weight file."""
        assert self.weight_files
        return self.weight_files[0]

    def write(self, folder: Path) -> None:
        """Lists the files that the folder holds by now."""
        names = sorted({path.name for path in folder.iterdir()} | {RECORD})
        write_json(folder / RECORD, replace(self, format_version=RECORD_VERSION, files=names).to_json())

    def rewrite(self, folder: Path) -> None:
        """Keeps its list of files, since a user may have added others."""
        write_json(folder / RECORD, self.to_json())

    def to_json(self) -> dict[str, Any]:
        def written(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            own = dict(pairs)
            nulls = () if own.get("target") else _WRITTEN_AS_NULL
            own = own.pop("details", {}) | own | {"files": own.get("files") or None}
            return {key: value for key, value in own.items() if value is not None or key in nulls}

        return asdict(self, dict_factory=written)


def _typed(value: Any, kind: Any, name: str) -> Any:
    """JSON as the type that a field declares."""
    if isinstance(kind, UnionType) or NoneType in get_args(kind):
        return None if value is None else _typed(value, get_args(kind)[0], name)
    plain: Any = dict if is_dataclass(kind) else (int, float) if kind is float else get_origin(kind) or kind
    if not isinstance(value, plain):
        raise TypeError(f"{name} has the wrong type")
    if not is_dataclass(kind):
        return [_typed(item, get_args(kind)[0], name) for item in value] if plain is list else value
    hints = get_type_hints(kind)
    known = {key: _typed(item, hints[key], key) for key, item in value.items() if key in hints}
    others = {key: item for key, item in value.items() if key not in hints}
    return cast(Any, kind)(**known | ({"details": others} if kind is Record else {}))


def read_card(folder: Path) -> dict[str, Any]:
    """The licence and languages in the front matter of README.md. A card that cannot be read says nothing.

    huggingface_hub's reader is not used: it takes `language: no`, which is Norwegian, for False, and follows any alias.
    """
    import yaml

    try:
        with (folder / "README.md").open(encoding="utf-8-sig") as file:
            block = re.match(r"\s*---[ \t]*\n(.*?)\n---", file.read(YAML_BYTES), re.DOTALL)
        check_yaml(block[1] if block else "", "README.md")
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
