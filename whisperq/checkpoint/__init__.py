"""Finding, checking and reading a model. Every fact comes from its files, none from its name."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from whisperq.checkpoint.assembly import assemble
from whisperq.checkpoint.integrity import check_intact
from whisperq.checkpoint.locate import foreign_format, full_name, locate
from whisperq.checkpoint.record import RECORD, Record, read_card
from whisperq.checkpoint.schemes import FLOAT, Rounding, Scheme
from whisperq.checkpoint.shape import EMBEDDING, ENCODER_POSITIONS, HEAD, Shape
from whisperq.checkpoint.vocabulary import TOKENIZER_FILES, Vocabulary
from whisperq.checkpoint.weights import Linear, Weights
from whisperq.errors import InputError
from whisperq.options import PathLike
from whisperq.system.cache import file_digest
from whisperq.system.files import read_json
from whisperq.system.progress import log


@dataclass(frozen=True)
class Checkpoint:
    """A Whisper in a folder: transformers weights, float or quantized, or one of our exports."""

    name: str  # as the user gave it
    folder: Path
    revision: str | None  # the Hub commit
    config: dict[str, Any]
    record: Record
    shape: Shape

    @property
    def export_target(self) -> str | None:
        return self.record.target

    @property
    def provenance(self) -> Record:
        """How the weights were made. An export answers for the checkpoint that it was built from."""
        return (self.record.checkpoint or Record()) if self.export_target else self.record

    def as_base(self) -> Record:
        """What a model that is made from this one records about it."""
        card = read_card(self.folder)
        return Record(base_model=self.name, base_revision=self.revision, base_digest=self.digest, base_card=card)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.read(self.folder, self.config)

    @cached_property
    def weights(self) -> Weights:
        if self.export_target:
            raise InputError(f"{self.name} is an export for {self.export_target}. Give the checkpoint it came from.")
        return Weights.open(self.folder, self.config, self.shape)

    @property
    def pruned_shape(self) -> Shape:
        """For a runtime that leaves pruning's zeros out, as are `pruned_weights`."""
        return self.shape.without_zeros(self.record, self.folder)

    @property
    def pruned_weights(self) -> Weights:
        return replace(self.weights, shape=self.pruned_shape)

    @property
    def scheme(self) -> str:
        return str(self.record.scheme) if self.export_target else self.weights.scheme

    @property
    def float16_bytes(self) -> int | None:
        """None for someone else's program, which does not show its shape."""
        return None if self.scheme == "unknown" else self.shape.float16_bytes

    @property
    def weight_files(self) -> list[Path]:
        if self.export_target:
            return [self.folder / name for name in self.record.weight_files or ()]
        return self.weights.files

    @property
    def digested_files(self) -> list[Path]:
        """Of a checkpoint. A small head changes its results, though it is no part of its size: it replaces a part."""
        return [*self.weight_files, *filter(None, [self.weights.small_head])]

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.weight_files)

    @property
    def digest(self) -> str:
        """Identifies the weights. An export answers for the checkpoint that it was built from."""
        if self.export_target:
            return str(self.record.checkpoint_digest)
        return hashlib.sha256("".join(map(file_digest, self.digested_files)).encode()).hexdigest()

    @property
    def encoder_sample(self) -> list[float]:
        """Some of the encoder's weights that training moves, and that no built-in recipe rounds or rescales."""
        if self.export_target:
            return list(self.record.encoder_sample or ())
        names = ("conv1.weight", "conv2.bias", "layer_norm.weight", "layer_norm.bias")
        return [float(value) for name in names for value in self.weights.floats(f"model.encoder.{name}").ravel()[:16]]

    def side_files(self) -> dict[str, bytes]:
        """What a model needs beside its weights, with what is missing derived from the files that are there."""
        features = {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "processor_class": "WhisperProcessor",
            "feature_size": self.shape.mels,
            "sampling_rate": 16_000,
            "chunk_length": 30,
            "hop_length": 160,
            "n_fft": 400,
            "padding_value": 0.0,
            "return_attention_mask": False,
        }
        saved = self.vocabulary.file
        return {
            "config.json": (self.folder / "config.json").read_bytes(),
            "generation_config.json": json.dumps(self.vocabulary.generation_config, indent=2).encode(),
            "tokenizer.json": saved.read_bytes() if saved else self.vocabulary.tokenizer.to_str().encode(),
            "preprocessor_config.json": json.dumps(features, indent=2).encode(),
        }

    def check(self) -> "Checkpoint":
        """Reads all that a job will need, so that a broken folder is refused before the work starts."""
        for repair in self.vocabulary.repairs:
            log.warning("%s: %s.", self.name, repair)
        self.shape.without_zeros(self.record, self.folder)
        if missing := [path.name for path in self.weight_files if not path.is_file()]:
            raise InputError(f"{self.name} lacks {', '.join(missing)}. Copy the whole folder, or export it again.")
        if self.record.weight_bytes not in (None, self.size_bytes):  # some runtimes would crash on it
            raise InputError(f"{self.name} has weights of another size than it was exported with. Copy it again.")
        if not self.export_target:  # an export is checked by its runtime, which may load it meanwhile
            check_intact(self)
        return self


# (the model as named, its file or folder, --base-model) -> a folder with a record, if the files are of its kind
Adopter = Callable[[PathLike, Path, PathLike | None], Path | None]


def open_checkpoint(
    model: PathLike, base_model: PathLike | None = None, adopters: Iterable[Adopter] = ()
) -> Checkpoint:
    """`base_model` completes a Trainer checkpoint or an adapter. A whole model takes nothing from it."""
    path, revision = Path(model := full_name(model)).expanduser(), None
    if not path.is_file():
        path, revision = locate(model)
    elif path.name in (Record.read(path.parent).weight_files or ()):
        path = path.parent
    adopted = next(filter(None, (adopt(model, path, base_model) for adopt in adopters)), None)
    folder = adopted or assemble(model, path if path.is_dir() else locate(model)[0], base_model)
    config = read_whisper_config(model, folder)
    return Checkpoint(str(model), folder, revision, config, Record.read(folder), Shape.read(config, folder)).check()


def read_config(model: PathLike, folder: Path) -> dict[str, Any]:
    if problem := foreign_format(model, folder):
        raise InputError(problem)
    if not (folder / "config.json").is_file():
        inner = sorted(folder.glob("checkpoint-*"), key=lambda path: (len(path.name), path.name))
        hint = f"one of its checkpoints, such as {inner[-1]}" if inner else "a folder from save_pretrained"
        raise InputError(f"{model} has no config.json. Give {hint}.")
    return read_json(folder / "config.json")


def read_whisper_config(model: PathLike, folder: Path) -> dict[str, Any]:
    config = read_config(model, folder)
    if config.get("model_type") != "whisper":
        raise InputError(
            f"{model} is not a transformers Whisper checkpoint (model_type is {config.get('model_type')!r}). "
            "Give one such as openai/whisper-base."
        )
    return config
