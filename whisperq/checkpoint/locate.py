"""From a folder or a Hub id to a folder."""

import re
from contextlib import nullcontext
from pathlib import Path

from whisperq.errors import InputError, first_line
from whisperq.files import PathLike

_WANTED = ["*.json", "README.md", "merges.txt", "model.safetensors", "model-*.safetensors", "*.onnx", "*.data"]
_UNWANTED = ["*/*", "*fp32*"]  # other formats of the same weights


def locate(model: PathLike, *, config_only: bool = False) -> tuple[Path, str | None]:
    """(folder, Hub commit). Downloads what is missing."""
    path = Path(model).expanduser()
    if str(model) and path.is_dir():
        return path, None
    if path.is_file():
        raise InputError(f"{model} is a file. Give the folder that holds config.json and the weights, or a Hub id.")
    if not isinstance(model, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise InputError(f"The model '{model}' is neither a folder nor a Hub id such as openai/whisper-base.")

    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = Path(snapshot_download(model, allow_patterns=["config.json"]))
        # Another kind of model is refused by its config, so its weights are not worth the download.
        if not config_only and b'"whisper"' in (folder / "config.json").read_bytes():
            with disable_progress_bars() if any(folder.glob("*.safetensors")) else nullcontext():
                folder = Path(snapshot_download(model, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
            if not any(folder.glob("*.safetensors")) and not any(folder.glob("*.onnx")):
                snapshot_download(model, allow_patterns=["pytorch_model*.bin"], ignore_patterns=_UNWANTED)
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise InputError(
            f"The model '{model}' is not a folder here, and the Hub did not supply it ({first_line(error)}). "
            "Check the name, the connection and, for a private model, HF_TOKEN."
        ) from error
    return folder, folder.name
