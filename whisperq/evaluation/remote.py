"""What runs on a Ray worker, and how models and audio reach it. It needs no shared file system."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from whisperq import __version__
from whisperq.checkpoint import Checkpoint
from whisperq.data.audio import Floats
from whisperq.data.clip import Clip
from whisperq.data.files import load_audio
from whisperq.errors import WhisperqError
from whisperq.evaluation import worker
from whisperq.files import cache_folder, file_digest
from whisperq.runtimes.wire import Message
from whisperq.staging import staged_folder

_CHUNK = 64 << 20


@dataclass(frozen=True)
class Parcel:
    folder: str
    digests: dict[str, str]  # by file name

    @classmethod
    def of(cls, model: Checkpoint) -> "Parcel":
        small = [path for pattern in ("*.json", "merges.txt", "*.onnx", "*.pte") for path in model.folder.glob(pattern)]
        return cls(
            str(model.folder.resolve()),
            {path.name: file_digest(path) for path in sorted({*small, *model.weight_files})},
        )

    def chunks(self) -> Iterator[tuple[str, bytes]]:
        for name in self.digests:
            with Path(self.folder, name).open("rb") as file:
                yield from ((name, chunk) for chunk in iter(partial(file.read, _CHUNK), b""))

    def find(self) -> Path | None:
        """On this machine: at the same path with the same content, or in the cache."""
        if self._cached.is_dir():
            return self._cached
        paths = {Path(self.folder, name): digest for name, digest in self.digests.items()}
        return (
            Path(self.folder)
            if all(path.is_file() and file_digest(path) == own for path, own in paths.items())
            else None
        )

    def unpack(self, chunks: Iterator[tuple[str, bytes]]) -> Path:
        with staged_folder(self._cached, keep_existing=True) as stage:
            for name, chunk in chunks:
                with (stage / name).open("ab") as file:
                    file.write(chunk)
        return self._cached

    @property
    def _cached(self) -> Path:
        return cache_folder() / "models" / hashlib.sha256(repr(self.digests).encode()).hexdigest()[:24]


def packed_audio(clip: Clip) -> bytes | Floats:
    """A whole file goes as it is, so that the workers share the decoding."""
    return clip.audio() if clip.span or clip.path.suffix == ".npy" else clip.path.read_bytes()


class RemoteWorker:
    def load(
        self, version: str, parcels: list[Parcel], contents: list[list[Any]] | None, settings: Message, seven_bits: bool
    ) -> Message | None:
        """`parcels` is the model, and perhaps its draft. None asks for their contents."""
        import ray

        if version != __version__:
            raise WhisperqError(f"it has whisperq {__version__}. Install {version} on every machine")
        folders = [parcel.find() for parcel in parcels]
        if contents is not None:
            folders = [
                found or parcel.unpack(map(ray.get, own))
                for found, parcel, own in zip(folders, parcels, contents, strict=True)
            ]
        if not all(folders):
            return None
        if seven_bits:
            os.environ["WHISPERQ_ACTIVATION_BITS"] = "7"
        draft = str(folders[1]) if folders[1:] else None
        execution, self._handle = worker.load({"folder": str(folders[0]), "settings": settings | {"draft": draft}})
        return execution

    def transcribe(self, request: Message, audios: list[bytes | Floats]) -> Message:
        return self._handle(request, [_decoded(audio) if isinstance(audio, bytes) else audio for audio in audios])


def _decoded(content: bytes) -> Floats:
    with TemporaryDirectory(prefix="whisperq-") as folder:
        (path := Path(folder, "clip")).write_bytes(content)
        return load_audio(path)
