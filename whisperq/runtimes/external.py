"""An external runtime: another program, run as its users run it. It gets a whole recording, and gives text."""

import math
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from whisperq.audio.waveform import WINDOW_SAMPLES, Floats
from whisperq.data.languages import language_code
from whisperq.decoding import Engine, Execution
from whisperq.errors import InputError
from whisperq.runtimes.base import Runtime
from whisperq.runtimes.process.messages import Audios, Handler, Message, milliseconds
from whisperq.runtimes.variant import ExternalModel, Variant
from whisperq.system.machine import peak_memory_bytes

_ONE_BY_ONE = "the clips of a batch are transcribed one after another"


@dataclass(frozen=True)
class Output:
    text: str
    language: str | None
    generated_tokens: int


class Transcriber(ABC):
    execution: Execution

    @abstractmethod
    def knows(self, language: str) -> bool: ...

    @abstractmethod
    def transcribe(self, audio: Floats, language: str | None, prompt: str | None) -> Output: ...


class ExternalRuntime(Runtime):
    """It is chosen by the kind of files that --current names, and can only be evaluated."""

    kind: str  # of its models, as the subject of a sentence
    extra: str  # whisperq's, which installs it
    settings: Mapping[str, type]
    own_format = True
    guards_loops = False
    fixed_bytes = 500e6

    @abstractmethod
    def find(self, path: Path) -> Path | None:
        """What the program would open, if this file or folder is of its kind, whole or not."""

    @abstractmethod
    def read(self, name: str, path: Path, settings: dict[str, Any]) -> ExternalModel:
        """Refuses files that are not whole, and values that it has not."""

    @abstractmethod
    def transcriber(self, variant: Variant) -> Transcriber: ...

    def hub_files(self, folder: Path) -> list[str]:
        """Given a repository's configs: the files to fetch, if others' tools wrote it for this program."""
        return []

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        raise InputError(f"{variant.model.name} is {self.name}'s own model. Only --current takes one.")

    def memory_needed(self, variant: Variant) -> int:
        """The file may be held beside weights of twice its width."""
        return int(self.fixed_bytes + 3 * external_model(variant).size_bytes)

    def timed(self, variant: Variant) -> tuple[Message, Handler]:
        """For a worker: (the execution, what answers its calls)"""
        transcriber = self.transcriber(variant)

        def one(audio: Floats, language: str | None, prompt: str | None) -> tuple[Message, float]:
            code = language_code(language) if language else None
            if code and not transcriber.knows(code):
                raise InputError(f"{variant.model.name} has no language '{language}'. Leave those clips out.")
            started = time.perf_counter()
            heard = transcriber.transcribe(audio, code, prompt)
            seconds = time.perf_counter() - started
            return asdict(heard) | {"stop_reason": None, "windows": math.ceil(len(audio) / WINDOW_SAMPLES)}, seconds

        def transcribe(request: Message, audios: Audios) -> Message:
            prompt = (request.get("prompt") or "").strip() or None
            results = [one(*pair, prompt) for pair in zip(audios, request["languages"], strict=True)]
            call = {"latency_ms": milliseconds(sum(seconds for _, seconds in results)), "stages_ms": None}
            clips = [clip | call | {"busy_ms": milliseconds(seconds)} for clip, seconds in results]
            # The process's own memory says nothing of a card's.
            return {"clips": clips, "peak_memory_bytes": None if variant.on_gpu else peak_memory_bytes()}

        execution = transcriber.execution
        deviations = (*execution.deviations, *[_ONE_BY_ONE] * (variant.batch_size > 1))
        return asdict(execution) | {"deviations": deviations}, transcribe


def external_model(variant: Variant) -> ExternalModel:
    assert isinstance(variant.model, ExternalModel)
    return variant.model


def beam_size(settings: Mapping[str, Any]) -> int | None:
    if (size := settings.get("beam-size")) is not None and size < 1:
        raise InputError(f"beam-size must be 1 or more, not {size}. 1 is greedy.")
    return size


def unpack(file: IO[bytes], layout: str) -> tuple[Any, ...]:
    """Raises `struct.error` at the file's end."""
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} cannot be loaded ({cause}). Copy or convert it again.")
