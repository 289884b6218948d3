"""What runs on a Ray worker, and how models and audio reach it. It needs no shared file system."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from whisperq.audio.decode import load_audio
from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint
from whisperq.data.clip import Clip
from whisperq.errors import WhisperqError
from whisperq.evaluation import worker
from whisperq.runtimes.process.messages import Message
from whisperq.system.cache import CachedFolder, file_digest
from whisperq.system.version import VERSION

_CHUNK = 64 << 20


@dataclass(frozen=True)
class ModelFiles:
    folder: str
    digests: dict[str, str]  # by file name

    @classmethod
    def of(cls, model: Checkpoint) -> "ModelFiles":
        patterns = ("*.json", "merges.txt", *map(glob.escape, model.record.model_files))
        paths = {*model.weight_files, *(path for pattern in patterns for path in model.folder.glob(pattern))}
        return cls(str(model.folder.resolve()), {path.name: file_digest(path) for path in sorted(paths)})

    def chunks(self) -> Iterator[tuple[str, bytes]]:
        for name in self.digests:
            with Path(self.folder, name).open("rb") as file:
                yield from ((name, chunk) for chunk in iter(partial(file.read, _CHUNK), b""))

    def on_this_machine(self, chunks: Iterable[tuple[str, bytes]] | None) -> Path | None:
        """At the same path with the same content, or in the cache, where `chunks` go if they are given."""

        def unpack(stage: Path) -> None:
            for name, chunk in chunks or ():
                with (stage / name).open("ab") as file:
                    file.write(chunk)

        paths = {Path(self.folder, name): digest for name, digest in self.digests.items()}
        if all(path.is_file() and file_digest(path) == own for path, own in paths.items()):
            return Path(self.folder)
        cached = CachedFolder("models", self.digests)
        return cached.find() if chunks is None else cached.get(unpack)


def packed_audio(clip: Clip) -> bytes | Floats:
    """A whole file goes as it is, so that the workers share the decoding."""
    return clip.path.read_bytes() if clip.is_whole_file else clip.audio()


class RemoteWorker:
    def load(
        self, version: str, variant: Message, models: dict[str, ModelFiles], contents: Message, environment: Message
    ) -> Message | None:
        """`models` and `contents` are keyed by the folders that `variant` names. None asks for the contents."""
        import ray

        if version != VERSION:
            raise WhisperqError(f"it has whisperq {VERSION}. Install {version} on every machine")
        chunks = {key: map(ray.get, own) for key, own in contents.items()}
        folders = {key: files.on_this_machine(chunks.get(key)) for key, files in models.items()}
        if not all(folders.values()):
            return None

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            return str(folders[value]) if isinstance(value, str) and value in folders else value

        os.environ.update(environment)
        execution, self._handle = worker.load(variant | moved({key: variant[key] for key in ("folder", "techniques")}))
        return execution

    def transcribe(self, request: Message, audios: list[bytes | Floats]) -> Message:
        return self._handle(request, [_decoded(audio) if isinstance(audio, bytes) else audio for audio in audios])


def _decoded(content: bytes) -> Floats:
    with TemporaryDirectory(prefix="whisperq-") as folder:
        (path := Path(folder, "clip")).write_bytes(content)
        return load_audio(path)
