"""Recordings with their transcripts beside them: a text file, subtitles, or a LibriSpeech chapter's list."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from whisperq.data.clip import Entry
from whisperq.data.readers.leftovers import Leftovers
from whisperq.data.readers.subtitles import Subtitles, is_subtitles, read_subtitles
from whisperq.data.readers.text import read_lines
from whisperq.data.readers.walking import is_audio
from whisperq.errors import InputError
from whisperq.system.ledger import is_own_output
from whisperq.system.limits import WHOLE_FILE_BYTES, check_size

_TRANSCRIBED = (".txt", ".srt", ".vtt")
_BESIDE = (".txt", ".normalized.txt", ".lab")


@dataclass
class Recordings:
    root: Path
    encoding: str | None
    language: str | None  # picks among subtitles
    left: Leftovers = field(default_factory=Leftovers)
    subtitled: bool = False

    def within(self, folder: Path, names: list[str], only: str | None = None) -> Iterator[Entry]:
        names = [name for name in names if not (name.endswith(_TRANSCRIBED) and is_own_output(folder / name))]
        recordings = list(filter(is_audio, names))
        spelled = {name.lower(): name for name in names if not is_audio(name)}
        stems = {own.lower() for name in recordings for own in (name, name.rpartition(".")[0])}
        subtitles, served = Subtitles(spelled.values(), stems), set[str]()
        lists = (folder / name for name in spelled.values() if name.endswith(".trans.txt"))
        lines = (line for path in lists for _, line in read_lines(path, self.encoding))
        listed = {parts[0]: "".join(parts[1:]).strip() for line in lines if (parts := line.split(maxsplit=1))}
        for name in [only] if only else recordings:
            stem, path = name.rpartition(".")[0], folder / name
            text, speaker = listed.get(stem), stem.partition("-")[0] if stem in listed else None
            options = (*(f"{stem}{end}".lower() for end in _BESIDE), f"{name}.txt".lower())
            if text is None and (beside := next((folder / spelled[own] for own in options if own in spelled), None)):
                check_size(beside, WHOLE_FILE_BYTES, "A transcript is plain text: check that it is the right file.")
                text = " ".join(word for _, line in read_lines(beside, self.encoding) for word in line.split())
            if text is None and (cues := subtitles.of(name, self.language)):
                text = self._said(folder / cues)
                served.add(stem.lower())
            if text is not None:
                served.add(stem.lower())
            yield Entry(path.relative_to(self.root).as_posix(), path, text, speaker=speaker)
        for lower, name in spelled.items():
            owners = {lower[:at] for at, mark in enumerate(lower) if mark in "._"}
            if not is_subtitles(name):
                if not only:
                    self.left.note(name)
            elif not owners & served and (not only or only.rpartition(".")[0].lower() in owners):
                self.left.note_subtitles(f"{name!r}.")

    def _said(self, path: Path) -> str | None:
        try:
            text = read_subtitles(path, self.encoding)
        except InputError as error:  # the user gave the recording, and may not know of this file
            self.left.note_subtitles(f"this: {error}")
            return None
        self.subtitled = True
        return text or None
