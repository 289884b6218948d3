"""Subtitles beside a recording, as its transcript."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from whisperq.data.languages import language_code
from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError
from whisperq.system.limits import WHOLE_FILE_BYTES, check_size

_READ = (".srt", ".vtt")
_UNREAD = (".ass", ".ssa", ".sub", ".sbv", ".smi", ".sami", ".ttml", ".dfxp", ".stl", ".scc", ".lrc", ".itt", ".sup")

_TAGGED = re.compile(r"(.+?)\.([a-z]{2,3})(?:[-_][a-z0-9]{2,4}){0,2}(?:\.(?:sdh|cc|default))?")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_READING = re.compile(r"<rt>[^<]*</rt>")  # of the word before it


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
