"""Which column of a table holds what, under the names that people use."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whisperq.data.clip import Entry
from whisperq.errors import InputError
from whisperq.languages import language_code

# In order of preference
_AUDIO = ("audio", "file_name", "audio_filepath", "audio_path", "path", "file", "filename", "wav")
_TEXT = ("transcription", "text", "sentence", "transcript", "normalized_text", "raw_transcription")
_LANGUAGE = ("language", "lang", "locale")
_SPEAKER = ("speaker", "speaker_id", "client_id")


@dataclass(frozen=True)
class Columns:
    audio: str
    text: str | None
    language: str | None
    speaker: str | None

    @classmethod
    def find(cls, names: Iterable[str], where: str) -> "Columns":
        spelled = {name.strip().lower(): name for name in names}

        def pick(choices: tuple[str, ...]) -> str | None:
            return next((spelled[choice] for choice in choices if choice in spelled), None)

        audio = pick(_AUDIO)
        if audio is None:
            raise InputError(
                f"{where} has no audio column among {list(spelled.values())[:12]}. Name it file_name, audio or path."
            )
        return cls(audio, pick(_TEXT), pick(_LANGUAGE), pick(_SPEAKER))

    def entry(self, row: Mapping[str, Any], name: str, audio: Path | Callable[[], Path], where: str) -> Entry:
        def cell(column: str | None) -> str | None:
            value = row.get(column) if column else None
            return None if value is None else str(value).strip()

        language = cell(self.language)
        try:
            code = language_code(language) if language else None
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        return Entry(name, audio, cell(self.text), code, cell(self.speaker) or None)
