"""A variant: a model, where it runs, and its techniques. It is the one description of a row until the row is stored."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from whisperq.checkpoint import Checkpoint
from whisperq.decoding import GreedyEngine, Model
from whisperq.errors import InputError
from whisperq.options import Group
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
class Stock:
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
class Technique(Group):
    """Anything besides quantization that changes the time or the text. Its fields are its options."""

    name: ClassVar[str]  # also that of the option that turns it on
    off: ClassVar[int | str] = 0  # that option's value for "not even if the folder stores it"
    lossy: ClassVar[bool]  # it may change the text
    lacking: ClassVar[str]  # ends the sentence "The vllm runtime ..."
    # Where `compare` tries it unasked, it does so only on top of this one, and only for float and the fastest scheme.
    suggested_with: ClassVar[str | None] = None
    on_top: ClassVar[bool] = False  # an evaluation gives it to every row but plain float, and not to half of them
    needs_steps: ClassVar[bool] = True  # False: it acts on the recording, so any engine will do

    @property
    def setting(self) -> int | str | None:
        """What a row stores. None where the technique is off."""
        return getattr(self, self.name) or None

    @property
    def helpers(self) -> tuple[Checkpoint, ...]:
        """Further models that it loads."""
        return ()

    def suggested(self) -> Self:
        """What `compare` tries where the runtime can, and the user has not said."""
        return self

    def placed(self, variant: "Variant") -> Self:
        """With its defaults filled in. It refuses a variant that it cannot work for."""
        return self

    def prepare(self, variant: "Variant") -> None:
        """Does the slow work that processes can share."""

    def apply(self, engine: GreedyEngine, variant: "Variant") -> GreedyEngine:
        """In a runtime that offers steps. Any other runtime that has the technique reads it from the variant."""
        return engine

    def attach(self, model: Model) -> None:
        """In any runtime, for a technique that acts on the recording."""

    def encoder_frames(self, samples: int) -> int | None:
        """For the hardware's floor. None: the floor cannot allow for this technique, and is left out."""
        return None

    def row_fields(self, without: str) -> dict[str, Any]:
        """What else a row stores. `without` names the same row without this technique."""
        return {}


def suffix_of(settings: Mapping[str, int | str | None]) -> str:
    """The end of a row's name. It shows each option's first word, and only a number, as in `+beam5+draft+vad`."""
    shown = {name.partition("_")[0]: setting if type(setting) is int else "" for name, setting in settings.items()}
    return "".join(f"+{word}{number}" for word, number in shown.items())


@dataclass(frozen=True)
class Variant:
    model: Checkpoint | Endpoint | Stock
    # `place` fills in these three.
    runtime: str = ""
    device: str = ""
    threads: int = 0
    runtime_python: str | None = None
    quantization: str | None = None  # done by the runtime as it loads
    batch_size: int = 1  # the largest that will be asked for
    techniques: tuple[Technique, ...] = ()
    # Its part in an evaluation
    label: str = ""  # its name, less the techniques
    candidate: bool = True  # a model under test, and not the baseline with other settings
    baseline: str | None = None  # the name of the variant that it is judged against
    unpruned: str | None = None  # the name of the variant that differs from it only by pruning
    timed: bool = True  # its kernels are real, and not emulated
    current: bool = False  # what the user runs today
    place: int | None = None  # in the order of testing
    unasked: tuple[str, ...] = ()  # names of the techniques that `compare` suggested

    @property
    def settings(self) -> dict[str, Any]:
        return {technique.name: technique.setting for technique in self.techniques}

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
    def helpers(self) -> list[Checkpoint]:
        return [model for technique in self.techniques for model in technique.helpers]

    @property
    def scheme(self) -> str:
        return self.quantization or self.model.scheme

    @property
    def pruned(self) -> bool:
        return not self.opaque and self.checkpoint.provenance.pruning is not None

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")
