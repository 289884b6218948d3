"""A variant: a model, where it runs, and its techniques. It is the one description of a row until the row is stored."""

import hashlib
import os
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.decoding.techniques import Techniques, just, suffix_of
from whisperq.errors import InputError
from whisperq.system.cache import digest_of, file_digest

KEY_ADVICE = "Put its key in an environment variable, and write URL,key-env=NAME."
_ROUTE = "/v1/audio/transcriptions"


@dataclass(frozen=True)
class Endpoint:
    url: str
    served_model: str | None
    key_env: str | None = None  # the variable that holds its key
    scheme: ClassVar[str] = "unknown"

    @classmethod
    def parse(cls, url: str, served_model: str | None, key_env: str | None = None) -> "Endpoint":
        """Takes the server's address, its `/v1`, or the whole route."""
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018 (it raises for a bad port)
        except ValueError as error:
            raise InputError(f"A server's URL cannot be read ({error}). Write it as http://HOST:PORT.") from error
        if parts.username or parts.password or not parts.hostname:
            raise InputError(f"A server's URL needs a host, and no password. {KEY_ADVICE}")
        if (
            key_env is not None and not os.environ.get(key_env, "").strip()
        ):  # not quoted, since it may be the key itself
            raise InputError(
                "key-env names no environment variable that is set. Give its name, and export the key in it."
            )
        path = parts.path.rstrip("/")
        path = path if path.endswith("/audio/transcriptions") else path.removesuffix("/v1") + _ROUTE
        return cls(parts._replace(path=path, fragment="").geturl(), served_model, key_env)

    @property
    def name(self) -> str:
        """Without the query, which may hold a token."""
        return self.url.partition("?")[0]

    @property
    def digest(self) -> str:
        """Equal for two spellings of one served model."""
        return hashlib.sha256(f"{self.url} {self.served_model}".encode()).hexdigest()


@dataclass(frozen=True)
class ExternalModel:
    """Another program's model, which that program runs with its own loop."""

    name: str  # as the user gave it, less the settings
    path: str  # what the program opens
    files: list[str]  # all that it reads, the weights first
    scheme: str
    settings: dict[str, Any]  # only those that were given

    @property
    def digest(self) -> str:
        return digest_of([file_digest(Path(file)) for file in self.files], sorted(self.settings.items()))

    @property
    def size_bytes(self) -> int:
        return Path(self.files[0]).stat().st_size


@dataclass(frozen=True)
class Variant:
    model: Checkpoint | Endpoint | ExternalModel
    # `place` fills in these three.
    runtime: str = ""
    device: str = ""
    threads: int = 0
    runtime_python: str | None = None
    quantization: str | None = None  # done by the runtime as it loads
    batch_size: int = 1  # the largest that will be asked for
    techniques: Techniques = field(default_factory=just)
    # Its part in an evaluation
    label: str = ""  # its name, less the techniques
    candidate: bool = True  # a model under test, and not the baseline with other settings
    baseline: str | None = None  # the name of the variant that it is judged against
    unpruned: str | None = None  # the name of the variant that differs from it only by pruning
    timed: bool = True  # its kernels are real, and not emulated
    current: bool = False  # what the user runs today
    place: int | None = None  # in the order of testing
    merges_unasked: bool = False  # `compare` suggested that

    @property
    def settings(self) -> dict[str, Any]:
        return self.techniques.settings

    def with_only(self, techniques: Container[str]) -> Self:
        return replace(self, techniques=self.techniques.only(techniques))

    @property
    def name(self) -> str:
        return self.label if self.current else self.label + suffix_of(self.settings)

    @property
    def beams(self) -> int:
        return int(self.settings.get("beam_size") or 1)

    @property
    def served(self) -> bool:
        return isinstance(self.model, Endpoint)

    @property
    def opaque(self) -> bool:
        """It has no `checkpoint`."""
        return not isinstance(self.model, Checkpoint)

    @property
    def checkpoint(self) -> Checkpoint:
        assert isinstance(self.model, Checkpoint), "an opaque variant shows no checkpoint"
        return self.model

    @property
    def drafts(self) -> list[Checkpoint]:
        """One, or none."""
        return [open_checkpoint(Path(self.techniques.draft_folder))] if self.techniques.draft_folder else []

    @property
    def scheme(self) -> str:
        return self.quantization or self.model.scheme

    @property
    def pruned(self) -> bool:
        return not self.opaque and self.checkpoint.provenance.pruning is not None

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")
