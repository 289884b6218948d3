"""Knowing a CTranslate2 folder, checking it, and making up for a tokenizer that it lacks."""

import json
import os
import struct
from pathlib import Path

from whisperq.checkpoint import FLOAT
from whisperq.errors import InputError, first_line
from whisperq.runtimes.external import damaged, unpack
from whisperq.runtimes.variant import ExternalModel
from whisperq.system.cache import CachedFolder, file_digest

WEIGHTS = "model.bin"
TOKENIZER = "tokenizer.json"
PREPROCESSOR = "preprocessor_config.json"
NEEDED = (WEIGHTS, "config.json", "vocabulary.*")
OPTIONAL = (TOKENIZER, PREPROCESSOR)
_INTEGERS = {1: "int8", 2: "int16"}  # by CTranslate2's number for a type


def is_converted(folder: Path) -> bool:
    config = folder / "config.json"
    if config.is_file() and b'"suppress_ids"' in config.read_bytes():
        return True
    trained = any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*"))
    return not trained and ((folder / WEIGHTS).is_file() or any(folder.glob("vocabulary.*")))


def model_files(folder: Path) -> list[Path]:
    """The weights first."""
    found = {pattern: sorted(filter(Path.is_file, folder.glob(pattern))) for pattern in (*NEEDED, *OPTIONAL)}
    if missing := [pattern.replace("*", "json") for pattern in NEEDED if not found[pattern]]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. Copy the whole folder, or convert it again.")
    return [path for paths in found.values() for path in paths]


def scheme_of(compute_type: str) -> str:
    return compute_type.partition("_")[0] if compute_type.startswith("int") else FLOAT


def weight_type(path: Path) -> str:
    """int8, int16 or float. The tensors are passed over, and not read."""
    found = FLOAT
    with path.open("rb") as file:

        def text() -> bytes:
            return file.read(unpack(file, "H")[0])[:-1]

        try:
            unpack(file, "I")
            if text() != b"WhisperSpec":
                raise damaged(path, "it is not a CTranslate2 Whisper")
            for _ in range(unpack(file, "2I")[1]):
                name = text()
                *_, kind, size = unpack(file, f"{unpack(file, 'B')[0]}IBI")
                file.seek(size, os.SEEK_CUR)
                if name.endswith(b"/weight"):
                    found = _INTEGERS.get(kind, found)
            unpack(file, "I")  # the number of aliases, which follows the last tensor
        except struct.error:
            raise damaged(path, "it is cut short") from None
    return found


def with_tokenizer(model: ExternalModel) -> Path:
    """The folder or, if it has no tokenizer, links to its files beside one that is made of its vocabulary.

    faster-whisper would download whisper-tiny's, whose special tokens are wrong for large-v3 and turbo.
    """
    files = list(map(Path, model.files))
    if any(path.name == TOKENIZER for path in files):
        return Path(model.path)

    def build(stage: Path) -> None:
        for path in files:
            (stage / path.name).symlink_to(path)
        _write_tokenizer(next(path for path in files if path.stem == "vocabulary"), stage / TOKENIZER)

    return CachedFolder("faster-whisper", model.files, *map(file_digest, files), packages=("tokenizers",)).get(build)


def _write_tokenizer(vocabulary: Path, out: Path) -> None:
    """Whisper's tokens are listed in the order in which they were merged, so the merges follow from the list."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    try:
        content = vocabulary.read_text(encoding="utf-8")
        tokens = json.loads(content) if vocabulary.suffix == ".json" else content.removesuffix("\n").split("\n")
        text = tokens[: tokens.index("<|endoftext|>")]
    except (ValueError, AttributeError) as error:
        raise damaged(vocabulary, first_line(error)) from error
    ids = {token: index for index, token in enumerate(tokens)}
    halves = ((token[:cut], token[cut:]) for token in text for cut in range(1, len(token)))
    tokenizer = Tokenizer(models.BPE(ids, [(left, right) for left, right in halves if left in ids and right in ids]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(out))
