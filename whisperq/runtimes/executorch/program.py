"""Loading and calling an ExecuTorch program."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from whisperq.errors import InputError, first_line, needs_extra

PREPROCESSOR = "whisper_preprocessor.pte"

_TYPES = {3: "int32", 4: "int64", 5: "float16", 6: "float32", 15: "bfloat16"}  # by ExecuTorch's numbers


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
            self._bytes = path.read_bytes()  # a mapped file that is written over would kill the process
            self._program = bindings._load_program_from_buffer(self._bytes)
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
