"""From a folder or a Hub id to a folder."""

import os
import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from whisperq.checkpoint.record import RECORD, Record
from whisperq.errors import InputError, did_you_mean, first_line
from whisperq.options import PathLike

_WANTED = ["*.json", "README.md", "merges.txt", "model.safetensors", "model-*.safetensors", "adapter_model.*"]
_CONFIGS = ["config.json", "adapter_config.json", RECORD]
_UNWANTED = ["*/*", "*fp32*"]  # other formats of the same weights
_SIZES = "tiny.en tiny base.en base small.en small medium.en medium large-v1 large-v2 large-v3 large-v3-turbo".split()
_DISTILLED = "distil-small.en distil-medium.en distil-large-v2 distil-large-v3 distil-large-v3.5".split()
HUB_IDS = {
    **{size: f"openai/whisper-{size.removesuffix('-v1')}" for size in _SIZES},
    **{name: f"distil-whisper/{name}" for name in _DISTILLED},
    "large": "openai/whisper-large-v3",  # as in OpenAI's package and in faster-whisper
    "turbo": "openai/whisper-large-v3-turbo",
}
_Name = TypeVar("_Name", bound=PathLike)


def full_name(model: _Name) -> _Name | str:
    """The Hub id of a size such as `base`, unless a file or folder has that name. Anything else stays as it is."""
    return HUB_IDS[model] if isinstance(model, str) and model in HUB_IDS and not os.path.lexists(model) else model


def locate(model: PathLike, *, config_only: bool = False, **hub: Any) -> tuple[Path, str | None]:
    """(folder, Hub commit). Downloads what is missing, with the `hub` arguments of `snapshot_download`."""
    path = Path(model := full_name(model)).expanduser()
    if str(model) and path.is_dir():
        return path, None
    if path.is_file():
        way_out = "Give the folder that holds config.json and the weights, or a Hub id."
        raise InputError(foreign_format(model, path) or f"{model} is a file. {way_out}")
    if not isinstance(model, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise InputError(
            f"The model '{model}' is neither a folder nor a Hub id such as openai/whisper-base, "
            f"nor a size such as large-v3-turbo.{did_you_mean(str(model), HUB_IDS)}"
        )

    import huggingface_hub
    from huggingface_hub.utils import disable_progress_bars

    snapshot_download = partial(huggingface_hub.snapshot_download, **hub)
    try:
        with disable_progress_bars():
            folder = Path(snapshot_download(model, allow_patterns=_CONFIGS))
        if config_only:
            return folder, folder.name
        if (record := Record.read(folder)).target:
            snapshot_download(model, allow_patterns=record.files)
        elif not (folder / "config.json").is_file():
            snapshot_download(model, allow_patterns=[*_WANTED, "*.pte"], ignore_patterns=_UNWANTED)
        # Another kind of model is refused by its config, so its weights are not worth the download.
        elif b'"whisper"' in (folder / "config.json").read_bytes():
            with disable_progress_bars() if any(folder.glob("*.safetensors")) else nullcontext():
                wanted = [*_WANTED, *record.files]
                folder = Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns=_UNWANTED))
            if not any(folder.glob("model*.safetensors")):
                snapshot_download(model, allow_patterns=["pytorch_model*.bin", "*.pte"], ignore_patterns=_UNWANTED)
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise InputError(
            f"The model '{model}' is not a folder here, and the Hub did not supply it ({first_line(error)}). "
            "Check the name, the connection and, for a private model, HF_TOKEN."
        ) from error
    return folder, folder.name


def foreign_format(model: PathLike, path: Path) -> str | None:
    """The message for a file or folder in another program's format, which is told without loading it."""
    if path.is_dir():
        if (path / RECORD).is_file() or any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*")):
            return None
        converted = (path / "model.bin").is_file() and any(path.glob("vocabulary.*"))
        others = [] if (path / "config.json").is_file() else [*path.glob("*.pt"), *path.glob("ggml*")]
        inner = next(iter(others), None)
        if not converted:
            return foreign_format(inner, inner) if inner and inner.is_file() else None
        kind = "a CTranslate2 (faster-whisper) model"
    elif path.suffix == ".pt":
        return (
            f"{model} looks like one of OpenAI's .pt files. Use its transformers twin, such as openai/whisper-small, "
            "or convert it with transformers' convert_openai_to_hf.py."
        )
    else:
        with path.open("rb") as file:
            opening = file.read(64)
        if opening[:4] in (b"lmgg", b"GGUF"):
            kind = "a ggml (whisper.cpp) model"
        elif b"WhisperSpec" in opening:
            kind = "a CTranslate2 (faster-whisper) model"
        else:
            return None
    return f"{model} is {kind}. Give the transformers checkpoint that it was converted from."
