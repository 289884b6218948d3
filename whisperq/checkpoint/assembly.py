"""Making a whole model, in the cache, from what training leaves: a checkpoint with no tokenizer, or a LoRA adapter."""

import shutil
from collections.abc import Callable
from pathlib import Path

from whisperq.checkpoint.locate import locate
from whisperq.checkpoint.vocabulary import TOKENIZER_FILES, has_tokenizer
from whisperq.errors import InputError, needs_extra
from whisperq.options import PathLike
from whisperq.system.cache import CachedFolder
from whisperq.system.files import read_json
from whisperq.system.progress import log

ADAPTER_CONFIG = "adapter_config.json"

_LENT = (*TOKENIZER_FILES, "generation_config.json", "preprocessor_config.json", "README.md")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")  # with their shards and indexes


def assemble(model: PathLike, folder: Path, base_model: PathLike | None) -> Path:
    """`folder` itself, unless it needs its base model. The user's folder is never changed."""
    if (folder / ADAPTER_CONFIG).is_file():
        whole = any(_weight_files(folder))
        lender = base_model or (model if whole and has_tokenizer(folder) else _adapters_base(model, folder))
        log.info("Running the adapter in %s on %s.", model, "the weights beside it" if whole else lender)
        return _cached(folder, locate(lender)[0], _merge)
    if base_model and (folder / "config.json").is_file() and not has_tokenizer(folder):
        base = locate(base_model)[0]
        _check_same_tokens(model, folder, base_model, base)
        log.info("%s has no tokenizer files. Those of %s are used.", model, base_model)
        return _cached(folder, base, _link_weights)
    return folder


def _weight_files(folder: Path) -> list[Path]:
    return [path for pattern in _WEIGHTS for path in folder.glob(pattern)]


def _adapters_base(model: PathLike, folder: Path) -> str:
    name = read_json(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
    try:
        locate(name if isinstance(name, str) else "", config_only=True)
    except InputError as error:
        raise InputError(
            f"{model} is an adapter, and its base model ({name}) is not to be found. Pass --base-model."
        ) from error
    return str(name)


def _check_same_tokens(model: PathLike, folder: Path, base_model: PathLike, base: Path) -> None:
    if not has_tokenizer(base):
        raise InputError(f"--base-model {base_model} has no tokenizer files either. Name a whole model.")
    ours, theirs = read_json(folder / "config.json"), read_json(base / "config.json")
    for key in ("vocab_size", "eos_token_id", "num_mel_bins", "d_model"):
        if ours.get(key) != theirs.get(key):
            raise InputError(
                f"{model} was not trained from {base_model} as it is: {key} is {ours.get(key)} in one and "
                f"{theirs.get(key)} in the other. Name the right base. If you added tokens, save your processor there."
            )


def _cached(own: Path, base: Path, add_weights: Callable[[Path, Path, Path], None]) -> Path:
    def build(stage: Path) -> None:
        add_weights(own, base, stage)
        # One tokenizer's files are never mixed with another's.
        tokenizer = own if has_tokenizer(own) else base
        for name in _LENT:
            sources = (tokenizer,) if name in TOKENIZER_FILES else (own, base)
            if source := next((place / name for place in sources if (place / name).is_file()), None):
                shutil.copyfile(source, stage / name)

    files = sorted(path for folder in (own, base) for path in folder.iterdir() if path.is_file())
    identity = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return CachedFolder("models", identity, packages=("peft", "transformers")).get(build)


def _link_weights(own: Path, _base: Path, stage: Path) -> None:
    shutil.copyfile(own / "config.json", stage / "config.json")
    for path in _weight_files(own):
        try:
            (stage / path.name).symlink_to(path.resolve())
        except OSError:  # Windows asks for a privilege
            shutil.copyfile(path, stage / path.name)


def _merge(adapter: Path, base: Path, stage: Path) -> None:
    with needs_extra("peft", "Merging an adapter"):
        from whisperq.checkpoint.adapters import holds_merged, save_merged

    if not any(_weight_files(adapter)):
        save_merged(adapter, base, stage)
    elif holds_merged(adapter):
        _link_weights(adapter, base, stage)
    else:
        save_merged(adapter, adapter, stage)
