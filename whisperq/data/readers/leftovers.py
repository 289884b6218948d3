"""Telling the user what a folder of recordings holds that was not read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Nobody takes these for recordings.
_SIDE_ENDINGS = frozenset(
    ".txt .lab .md .rst .pdf .doc .docx .rtf .odt .html .htm .csv .tsv .json .jsonl .ndjson .xlsx .xlsm .xlsb .xls "
    ".ods .xml .yaml .yml .toml .ini .cfg .log .db .jpg .jpeg .png .gif .webp .svg .heic .thm .xmp .nfo .cue .m3u "
    ".md5 .sha1 .sha256 .py .sh .ipynb .textgrid .eaf .rttm .ctm .stm .phn .wrd .pk .pkf .asd .reapeaks".split()
)
_SIDE_NAMES = ("readme", "license", "licence", "copying", "notice", "authors", "changelog", "makefile")
_KINDS = 6


@dataclass
class Leftovers:
    kinds: Counter[str] = field(default_factory=Counter)
    example: str = ""
    subtitles: int = 0
    subtitle: str = ""  # the first, with its fault if it has one

    def note(self, name: str) -> None:
        ending = Path(name).suffix.lower()
        if ending not in _SIDE_ENDINGS and not name.lower().startswith(_SIDE_NAMES):
            self.kinds[ending[:12] or "with no ending"] += 1
            self.example = self.example or name

    def note_subtitles(self, about: str) -> None:
        self.subtitles, self.subtitle = self.subtitles + 1, self.subtitle or about

    def messages(self) -> Iterator[str]:
        if self.kinds:
            kinds = [f"{count:,} {kind}" for kind, count in self.kinds.most_common(_KINDS)]
            listed = ", ".join(kinds + ["and others"] * (len(self.kinds) > _KINDS))
            yield (
                f"{self.kinds.total():,} file(s) are left out, since they are not named as audio ({listed}), "
                f"such as {self.example!r}. If they are recordings, list them in a manifest."
            )
        if self.subtitles:
            yield (
                f"{self.subtitles:,} subtitle file(s) are not used as transcripts, such as {self.subtitle} They must "
                "be .srt or .vtt, and named like their recording. Of several languages, --language picks one."
            )
