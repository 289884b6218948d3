"""ExecuTorch programs, and making a model of a folder of them that someone else exported."""

import hashlib
import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from whisperq.checkpoint.locate import locate
from whisperq.checkpoint.vocabulary import TOKENIZER_FILES, has_tokenizer
from whisperq.errors import InputError, first_line, needs_extra
from whisperq.files import RECORD, PathLike, cache_folder, file_digest, read_json, write_json, write_record
from whisperq.staging import staged_folder

PREPROCESSOR = "whisper_preprocessor.pte"

_TYPES = {3: "int32", 4: "int64", 5: "float16", 6: "float32", 15: "bfloat16"}  # by ExecuTorch's numbers
_TEXT_POSITIONS = 448
_PREFIX = 4  # tokens
# A program does not show these, and running it does not need them.
_UNSEEN = "d_model encoder_layers encoder_attention_heads encoder_ffn_dim".split()
_UNSEEN += [key.replace("encoder", "decoder") for key in _UNSEEN[1:]]


@contextmanager
def quietly() -> Iterator[None]:
    """ExecuTorch and torchao warn of their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _bindings() -> Any:
    with needs_extra("executorch", "An ExecuTorch program"), quietly():
        from executorch.extension.pybindings import portable_lib

        # Operators that other exporters use
        with suppress(ImportError, OSError, AssertionError):
            import executorch.kernels.quantized
        with suppress(ImportError, OSError, AssertionError):
            import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401
    return portable_lib


def use_threads(threads: int) -> None:
    """One pool serves the whole process, and a loaded program keeps a pointer to it. So it is set only once."""
    bindings = _bindings()
    with _native_log_off():  # it reports each file that it reads to count the cores
        if not Program.any_has_run and bindings._threadpool_get_thread_count() != threads:
            bindings._unsafe_reset_threadpool(threads)


@contextmanager
def _native_log_off() -> Iterator[None]:
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


class Program:
    any_has_run = False

    def __init__(self, path: Path) -> None:
        self.path = path
        bindings = _bindings()
        with path.open("rb") as file, self._explained():
            if file.read(8)[4:6] != b"ET":
                raise RuntimeError("it is not an ExecuTorch program")
            self._program = bindings._load_program(str(path))
        self.methods = {self._program.get_method_name(at) for at in range(self._program.num_methods())}
        self.has_two_methods = {"encoder", "text_decoder"} <= self.methods
        self._loaded: dict[str, Any] = {}

    def input_count(self, method: str) -> int:
        return int(self._program.method_meta(method).num_inputs())

    def input_size(self, method: str, place: int) -> tuple[int, ...]:
        """The upper bound, where it is dynamic."""
        return tuple(self._program.method_meta(method).input_tensor_meta(place).sizes())

    def output_size(self, method: str) -> tuple[int, ...]:
        return tuple(self._program.method_meta(method).output_tensor_meta(0).sizes())

    def run(self, method: str, *inputs: Any) -> Any:
        """The first output. The inputs are cast to the types that the method takes."""
        import torch

        with self._explained():
            if method not in self._loaded:
                meta = self._program.method_meta(method)
                kinds = [getattr(torch, _TYPES[meta.input_tensor_meta(at).dtype()]) for at in range(len(inputs))]
                self._loaded[method] = self._program.load_method(method), kinds
                Program.any_has_run |= bool(inputs)
            call, kinds = self._loaded[method]
            return call([given.to(kind).contiguous() for given, kind in zip(inputs, kinds, strict=True)])[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, KeyError) as error:
            raise InputError(
                f"{self.path} does not run in this ExecuTorch ({first_line(error)}). Export it again, for XNNPACK."
            ) from error


def foreign_program(model: PathLike, path: Path) -> Path | None:
    """The model's `.pte`, if `path` is one or a folder of them, and whisperq did not write it."""
    folder = path if path.is_dir() else path.parent
    if (folder / RECORD).is_file() or (path.is_dir() and any(folder.glob("*.safetensors"))):
        return None
    if path.is_file():
        return path if path.suffix == ".pte" else None
    found = [file for file in sorted(folder.glob("[!.]*.pte")) if "preprocess" not in file.name]
    if found[1:]:
        raise InputError(f"{model} holds several programs ({', '.join(file.name for file in found)}). Name one file.")
    return found[0] if found else None


def adopt(model: PathLike, path: Path, base_model: PathLike | None) -> Path:
    """A bundle in the cache that links to the program. The user's folder is never changed."""
    if not has_tokenizer(source := path.parent):
        if base_model is None:
            raise InputError(
                f"{model} has no tokenizer files. Name its source, as in --base-model openai/whisper-small."
            )
        source = locate(base_model)[0]
    lent = [
        file
        for name in (*TOKENIZER_FILES, "generation_config.json", "config.json")
        if (file := source / name).is_file()
    ]
    links = dict(
        zip(("model.pte", PREPROCESSOR), (path, *sorted(path.parent.glob("[!.]*preprocess*.pte"))), strict=False)
    )
    identity = [(str(file.resolve()), file_digest(file)) for file in (*links.values(), *lent)]
    folder = cache_folder() / "models" / hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    if not folder.is_dir():
        with staged_folder(folder, keep_existing=True) as stage:
            for file in lent:
                shutil.copyfile(file, stage / file.name)
            given = read_json(source / "config.json") if (source / "config.json").is_file() else {}
            write_json(stage / "config.json", _config(Program(path), given))
            for name, file in links.items():
                (stage / name).symlink_to(file.resolve())
            facts = {"target": "executorch", "scheme": "unknown", "deviations": [], "weight_files": ["model.pte"]}
            write_record(stage, "export", facts | {"checkpoint_digest": file_digest(path)})
    return folder


def _config(program: Program, given: dict[str, Any]) -> dict[str, Any]:
    positions = given.get("max_target_positions", _TEXT_POSITIONS)
    if program.has_two_methods:
        first, last = "encoder", "text_decoder"
        positions = (
            min(positions, program.run("get_max_seq_len")) if "get_max_seq_len" in program.methods else positions
        )
    elif (
        "forward" in program.methods
        and program.input_count("forward") == 2
        and program.input_size("forward", 1)[-1] > _PREFIX
    ):
        first = last = "forward"
        positions = min(positions, program.input_size("forward", 1)[-1])
    else:
        raise InputError(
            f"{program.path} has the methods {', '.join(sorted(program.methods))}. A Whisper needs encoder and "
            "text_decoder, or forward(features, decoder_ids) with room for the text."
        )
    shown = {"num_mel_bins": program.input_size(first, 0)[-2], "vocab_size": program.output_size(last)[-1]}
    return dict.fromkeys(_UNSEEN, 1) | given | shown | {"model_type": "whisper", "max_target_positions": positions}
