"""The user's names and products: reading the list, and finding them in a text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from whisperq.data.readers.text import read_lines
from whisperq.errors import InputError
from whisperq.options import PathLike

# Thai to Myanmar, Khmer, kana, Han; and Hangul, whose particles are joined to the name
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_INVISIBLE = "\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_IGNORED = re.compile(f"[{_INVISIBLE}™®℠]")  # NFKC would join "TM" to the name
_APOSTROPHE = re.compile("[’‘ʼ´`]")


def read_terms(path: PathLike, encoding: str | None = None) -> tuple[str, ...]:
    """In the file's order. Of lines that are the same term, the first is kept."""
    file = Path(path).expanduser()
    try:
        if not file.is_file():
            problem = "is a folder" if file.is_dir() else "is not a plain file" if file.exists() else "does not exist"
            raise InputError(f"{file} {problem}. Give a text file with one term a line.")
        terms = Terms(_cell(line) for _, line in read_lines(file, encoding)).terms
    except InputError as error:
        raise InputError(f"--terms: {error}") from error
    except OSError as error:
        raise InputError(f"--terms: {file} cannot be read: {error.strerror}.") from error
    if not terms:
        raise InputError(f"--terms: {file} has no term. Write one name or product a line.")
    return terms


def _cell(line: str) -> str:
    cell = " ".join(line.split()).rstrip(",; ")  # a spreadsheet's empty columns
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell):
        return quoted[1].replace('""', '"').strip()
    return cell


@dataclass(slots=True)
class _Node:
    term: str | None = None  # the one that ends here
    following: dict[str, "_Node"] = field(default_factory=dict)


class Terms:
    """Where terms overlap in a text, the one that starts first counts, and of those the longest."""

    def __init__(self, terms: Iterable[str]) -> None:
        distinct: dict[tuple[str, ...], str] = {}
        for term in terms:
            if any(map(str.isalnum, term)):
                distinct.setdefault(_term_tokens(term, turkic=False), term)
        self.terms = tuple(distinct.values())
        self._trees: dict[bool, _Node] = {}

    def count(self, text: str, language: str | None) -> Counter[str]:
        """Keyed by the terms as they were given."""
        turkic = language in ("tr", "az")
        root, tokens = self._tree(turkic), _tokens(text, turkic)
        counts: Counter[str] = Counter()
        taken = 0
        for start, token in enumerate(tokens):
            if start < taken or token not in root.following:
                continue
            node, end, longest = root, start, None
            while end < len(tokens) and tokens[end] in node.following:
                node, end = node.following[tokens[end]], end + 1
                if node.term:
                    longest, taken = node.term, end
            if longest:
                counts[longest] += 1
        return counts

    def recalled(self, reference: str, heard: str, language: str | None) -> tuple[int, int]:
        """(found, count) of the occurrences in the reference."""
        expected = self.count(reference, language)
        return ((expected & self.count(heard, language)).total(), expected.total()) if expected else (0, 0)

    def _tree(self, turkic: bool) -> _Node:
        if turkic not in self._trees:
            root = _Node()
            for term in self.terms:
                node = root
                for token in _term_tokens(term, turkic):
                    node = node.following.setdefault(token, _Node())
                node.term = node.term or term
            self._trees[turkic] = root
        return self._trees[turkic]


def _term_tokens(term: str, turkic: bool) -> tuple[str, ...]:
    return tuple(_tokens(term.rstrip(". "), turkic))  # "Acme Inc." is also written without its stop


def _tokens(text: str, turkic: bool) -> list[str]:
    text = unicodedata.normalize("NFKC", _APOSTROPHE.sub("'", _IGNORED.sub("", text)))
    text = unicodedata.normalize("NFKC", text.casefold().replace("i\u0307", "i"))  # İ folds to i and a dot
    # In Turkish a capital I stands for the dotless letter in "IŞIK", and for the dotted one in "Intel".
    return _token().findall(text.replace("ı", "i") if turkic else text)


@cache
def _token() -> re.Pattern[str]:
    """A word with its own symbols, or else one character. Spaces and hyphens only separate."""
    # \w leaves marks out, which would take Hindi words apart.
    marks = "".join(mark for mark in map(chr, range(0x10000)) if unicodedata.category(mark)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    word = rf"{letter}+(?:[{marks}]+{letter}*)*"
    return re.compile(
        rf"""
        (?: (?<!{letter})(?<!\.)\. | o' )?    # .NET, O'Brien
        {word} (?: [.&]{word} )*              # Node.js, AT&T
        (?: \+\+ | [+\#](?!{letter}) | 't(?!{letter}) )?    # C++, C#, don't
        | [^\s\-\u2010\u2013\u30fb] [{marks}]*
        """,
        re.VERBOSE,
    )
