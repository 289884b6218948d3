"""Recordings with their transcripts beside them: a text file, subtitles, or a LibriSpeech chapter's list."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from whisperq.data.clip import Entry
from whisperq.data.languages import language_code
from whisperq.data.readers.paths import is_audio
from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError
from whisperq.system.ledger import is_own_output
from whisperq.system.limits import WHOLE_FILE_BYTES, check_size

# Nobody takes these for recordings.
_SIDE_ENDINGS = frozenset(
    ".txt .lab .md .rst .pdf .doc .docx .rtf .odt .html .htm .csv .tsv .json .jsonl .ndjson .xlsx .xlsm .xlsb .xls "
    ".ods .xml .yaml .yml .toml .ini .cfg .log .db .jpg .jpeg .png .gif .webp .svg .heic .thm .xmp .nfo .cue .m3u "
    ".md5 .sha1 .sha256 .py .sh .ipynb .textgrid .eaf .rttm .ctm .stm .phn .wrd .pk .pkf .asd .reapeaks".split()
)
_SIDE_NAMES = ("readme", "license", "licence", "copying", "notice", "authors", "changelog", "makefile")
_KINDS = 6
_TRANSCRIBED = (".txt", ".srt", ".vtt")
_BESIDE = (".txt", ".normalized.txt", ".lab")
_READ = (".srt", ".vtt")
_UNREAD = (".ass", ".ssa", ".sub", ".sbv", ".smi", ".sami", ".ttml", ".dfxp", ".stl", ".scc", ".lrc", ".itt", ".sup")

_TAGGED = re.compile(r"(.+?)\.([a-z]{2,3})(?:[-_][a-z0-9]{2,4}){0,2}(?:\.(?:sdh|cc|default))?")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_READING = re.compile(r"<rt>[^<]*</rt>")  # of the word before it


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


def is_subtitles(name: str) -> bool:
    return name.lower().endswith(_READ + _UNREAD)


class Subtitles:
    """Those in one folder."""

    def __init__(self, names: Iterable[str], stems: set[str]) -> None:
        """`stems` are the recordings' names, with and without their endings, in lower case."""
        self._by_stem: dict[str, dict[str, str]] = defaultdict(dict)  # then by language, which may be empty
        for name in sorted(name for name in names if name.lower().endswith(_READ)):
            stem, language = name.lower()[:-4], ""
            if stem not in stems and (tagged := _TAGGED.fullmatch(stem)):
                stem, language = tagged[1], language_code(tagged[2])
            self._by_stem[stem].setdefault(language, name)

    def of(self, recording: str, language: str | None) -> str | None:
        """None also where they may be a translation."""
        name = recording.lower()
        found = self._by_stem.get(name, {}) | self._by_stem.get(name.rpartition(".")[0], {})
        if own := found.get(language or "") or found.get(""):
            return own
        possible = [name for tag, name in found.items() if not language or len(tag) != len(language)]  # eng may be en
        return possible[0] if len(found) == len(possible) == 1 else None


def read_subtitles(path: Path, encoding: str | None) -> str:
    import srt
    import webvtt
    from webvtt.errors import MalformedCaptionError, MalformedFileError

    check_size(path, WHOLE_FILE_BYTES, "Check that it is the right file.")
    content = "\n".join(line for _, line in read_lines(path, encoding)).strip() + "\n"
    try:
        if content.startswith("WEBVTT"):
            cues = [cue.raw_text for cue in webvtt.from_string(content).captions]
        else:
            cues = [cue.content for cue in sorted(srt.parse(content), key=lambda cue: cue.start)]
    except (srt.SRTParseError, MalformedCaptionError, MalformedFileError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid SubRip or WebVTT. Export it again.") from error
    said: list[str] = []
    rolling = "><c>" in content  # YouTube's automatic captions show each line again, above the next
    for line in (line for cue in cues for line in cue.splitlines()):
        words = " ".join(html.unescape(_MARKUP.sub("", _READING.sub("", line))).replace("\\N", " ").split())
        if words and not (rolling and said[-1:] == [words] and "<c>" not in line):
            said.append(words)
    return " ".join(said)
