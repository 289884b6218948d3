"""What `transcribe` wrote, and from what. A line is added before its text, so a kill leaves nothing unknown."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

LEDGER = ".whisperq-transcribed"


@dataclass(frozen=True, slots=True)
class Written:
    source: str  # the recording's absolute path
    version: str  # its size and the time of its last change
    settings: str  # a digest of the model and the options
    output: str  # within the folder; empty for a line of the one file
    digest: str  # of the text
    complete: bool


def text_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def read_ledger(path: Path) -> Iterator[Written]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):  # a kill cut it short
                yield Written(**json.loads(line))


def add_to_ledger(path: Path, written: Written) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(f"\n{json.dumps(asdict(written))}".encode())


def is_own_output(path: Path) -> bool:
    """Whether it is as `transcribe` wrote it into a folder, and so no reference."""
    ledgers = [own for parent in path.absolute().parents if (own := parent / LEDGER).is_file()]
    return any(text_digest(path.read_bytes()) in _digests(own, own.stat().st_size) for own in ledgers)


@lru_cache(maxsize=8)
def _digests(ledger: Path, _size: int) -> frozenset[str]:
    return frozenset(each.digest for each in read_ledger(ledger))
