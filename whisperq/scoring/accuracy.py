"""One variant's errors, held clip by clip against another's."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whisperq.data.languages import UNSPACED
from whisperq.decoding import RUNAWAYS
from whisperq.decoding.rules import loops
from whisperq.scoring.error_counts import count_errors, distance, standard_error_rate, units
from whisperq.scoring.intervals import OUTLIER, TAIL, Interval, choose_groups, error_interval, upper_limit
from whisperq.scoring.proof import FEWEST_GROUPS, Allowance, WorstCase, errors_along, evenly, stretches_in, worst_case
from whisperq.scoring.rows import Failures, Line, Metric, Recall, WorseClip, aligned, grouping

_WORST_LISTED = 10
_A_MINUTE = 8  # stretches
# Until transcripts say otherwise, a changed word costs this many errors. The guess weighs as much as so many words.
_PRIOR_COST, _PRIOR_WORDS = 0.5, 10

# (reference, text, language) -> (how many of the reference's were found in the text, how many it has)
Recalled = Callable[[str, str, str | None], tuple[int, int]]
# Common in English, and not words in the other languages that use the Latin script
_ENGLISH = frozenset("the and that with this you they have were which from there what would it his she".split())
_ONE_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK"}


class Pair(NamedTuple):
    """One clip through two variants."""

    before: Line
    after: Line
    language: str | None
    reference: str | None  # the baseline's text, where the metric is disagreement
    words: int  # with no reference, those of the baseline's text
    errors_before: int
    errors: int
    doubt: int  # with no reference, the `distance` between the two texts, which bounds the change
    failures: tuple[str, ...]
    broken: bool  # a runaway or an empty output that `before` did not have


class _Stretches(NamedTuple):
    """A value for each stretch of each clip."""

    increases: NDArray[np.int64]
    doubts: NDArray[np.int64]
    words: NDArray[np.int64]
    broken: NDArray[np.bool_]  # the worst stretch of a broken clip
    groups: dict[str, list[Hashable]]  # the ways in which stretches depend on each other, the coarsest first


@dataclass(frozen=True)
class Comparison:
    """Rates are in percent, and their differences in points."""

    pairs: Sequence[Pair]
    labelled: bool

    def where(self, wanted: Callable[[Pair], object]) -> "Comparison":
        return Comparison([pair for pair in self.pairs if wanted(pair)], self.labelled)

    def _column(self, name: str) -> NDArray[np.int64]:
        return np.array([getattr(pair, name) for pair in self.pairs], np.int64)

    @cached_property
    def _increases(self) -> NDArray[np.int64]:
        return self._column("errors") - self._column("errors_before")

    @cached_property
    def _stretches(self) -> _Stretches:
        columns, places = [], []
        for at, pair in enumerate(self.pairs):
            increases = _increases_along(pair)
            count, worst = len(increases), int(np.argmax(increases))
            for part, (increase, words) in enumerate(zip(increases, evenly(pair.words, count), strict=True)):
                columns.append((increase, pair.doubt * (part == worst), words, pair.broken and part == worst))
                places.append((at, part // _A_MINUTE))
        ways = {
            name: [labels[at] for at, _ in places] for name, labels in grouping([pair.after for pair in self.pairs])
        }
        groups: dict[str, list[Any]] = {**ways, "clips": [at for at, _ in places], "minutes": places}
        table = np.array(columns, np.int64).reshape(-1, 4).T
        return _Stretches(table[0], table[1], table[2], table[3] > 0, groups)

    @cached_property
    def transcribed(self) -> "Comparison":
        return self.where(lambda pair: pair.reference is not None)

    @cached_property
    def resampled(self) -> tuple[str, Sequence[Hashable]]:
        """(what the intervals are over, each stretch's)"""
        *ways, minutes = self._stretches.groups.items()
        return choose_groups(*ways) if len(self.pairs) >= FEWEST_GROUPS else minutes

    @property
    def words(self) -> int:
        return sum(pair.words for pair in self.pairs)

    @property
    def seconds(self) -> float:
        return sum(pair.after.seconds for pair in self.pairs)

    @property
    def languages(self) -> tuple[str, ...]:
        return tuple(sorted({pair.language or "unknown" for pair in self.pairs}))

    @property
    def metric(self) -> Metric:
        return "disagreement" if not self.labelled else "cer" if set(self.languages) <= UNSPACED else "wer"

    @property
    def error_rate(self) -> float | None:
        return self.transcribed._points(self._column("errors").sum())

    @property
    def least_baseline_rate(self) -> float | None:
        """Over all the words. Clips that were transcribed because they differ are hard, and must not set a budget."""
        return self._points(self._column("errors_before").sum())

    @property
    def clips_to_transcribe(self) -> int:
        if self.labelled:
            return int(np.count_nonzero(self._column("doubt")))
        return sum(_distance(pair.before, pair.after, pair.language) > 0 for pair in self.pairs)

    @property
    def delta(self) -> float | None:
        """Changed words with no transcript are taken to cost what those with one did."""
        known = float(self._increases.sum())
        if doubt := self._column("doubt").sum():
            changed = sum(_distance(pair.before, pair.after, pair.language) for pair in self.transcribed.pairs)
            known += doubt * (known + _PRIOR_COST * _PRIOR_WORDS) / (changed + _PRIOR_WORDS)
        return self._points(known)

    def interval(self, tail: float = TAIL) -> Interval | None:
        increases, doubts, words, *_ = self._stretches
        ends = [upper_limit(sign * increases + doubts, words, self.resampled[1], tail) for sign in (-1, 1)]
        if ends[0] is None or ends[1] is None:
            return None
        most_gained = self._points(self._column("errors_before").sum() + self._column("doubt").sum()) or 0
        return 0.0 - min(ends[0], most_gained), ends[1]

    @property
    def breakage(self) -> Interval | None:
        """The part of the increase that comes from new runaways and empty outputs."""
        increases, doubts, words, broken, _ = self._stretches
        return error_interval((increases + doubts) * broken, words, self.resampled[1])

    @property
    def runaways(self) -> NDArray[np.bool_]:
        """For each stretch. One that lost as much by other means counts too, such as by a dropped sentence."""
        increases, doubts, words, broken, _ = self._stretches
        return ((most := increases + doubts) > 0) & (broken | (most >= np.maximum(OUTLIER, words / 2)))

    def worst_case(self, allowance: Allowance) -> WorstCase | None:
        increases, doubts, words, _, groups = self._stretches
        return worst_case(increases + doubts, words, self.runaways, list(groups.values()), allowance)

    @property
    def standard_error_rate(self) -> float | None:
        pairs = self.transcribed.pairs if self.labelled else ()
        return standard_error_rate((pair.reference or "", pair.after.text, pair.language) for pair in pairs)

    @property
    def failures(self) -> Failures:
        counts = Counter(name for pair in self.pairs for name in pair.failures)
        return Failures(**{field.name: counts[field.name] for field in fields(Failures)})

    @property
    def worst_clips(self) -> tuple[WorseClip, ...]:
        worst = (self.pairs[place] for place in np.argsort(-self._increases, kind="stable")[:_WORST_LISTED])
        return tuple(
            WorseClip(
                clip=pair.after.clip,
                language=pair.language,
                errors=pair.errors,
                baseline_errors=pair.errors_before,
                words=pair.words,
                reference=pair.reference or "",
                baseline_text=pair.before.text,
                text=pair.after.text,
                failures=pair.failures,
            )
            for pair in worst
            if pair.errors > pair.errors_before
        )

    def recall(self, recalled: Recalled) -> Recall:
        """Of the transcribed clips. With no transcripts at all, nothing says which text is right."""
        own = self.transcribed if self.labelled else Comparison((), True)
        found = [
            [recalled(pair.reference or "", line.text, pair.language) for line in (pair.before, pair.after)]
            for pair in own.pairs
        ]
        before, counts, after, _ = np.array(found, np.int64).reshape(-1, 4).T
        if not (count := int(counts.sum())):
            return Recall(0, None, None, None)
        was, now = (100 * int(hits.sum()) / count for hits in (before, after))
        lines = [pair.after for pair in own.pairs]
        lost = error_interval(before - after, counts, choose_groups(*grouping(lines), ("clips", range(len(lines))))[1])
        return Recall(count, now, now - was, lost and (0.0 - min(lost[1], was), min(0.0 - lost[0], 100 - was)))

    def _points(self, errors: float) -> float | None:
        return 100 * float(errors) / self.words if self.words else None


class Scorer:
    """Made from the plain float baseline's lines, which settle each clip's language and what it is scored against."""

    def __init__(self, baseline: Sequence[Line]) -> None:
        self._baseline = {line.clip: line for line in baseline}
        self.labelled = any(line.reference is not None for line in baseline)

    def compare(self, before: Sequence[Line], after: Sequence[Line], direct: bool = False) -> Comparison:
        """On the clips that both have. With no transcripts, `direct` scores against `before`, and not the baseline."""
        both = (pair for pair in zip(*aligned(before, after), strict=True) if pair[0].clip in self._baseline)
        return Comparison([self._pair(*pair, direct) for pair in both], self.labelled)

    def _pair(self, before: Line, after: Line, direct: bool) -> Pair:
        base = self._baseline[before.clip]
        language = base.given_language or base.language
        reference = base.reference if self.labelled else before.text if direct else base.text
        was, now = (failures_of(line, base, language) for line in (before, after))
        facts = now, bool({"runaway", "empty"} & (set(now) - set(was)))
        if reference is None:
            words = len(units(base.text, language))
            return Pair(before, after, language, None, words, 0, 0, _distance(before, after, language), *facts)
        first, second = (count_errors(reference, line.text, language) for line in (before, after))
        return Pair(before, after, language, reference, first.words, first.errors, second.errors, 0, *facts)


def _increases_along(pair: Pair) -> list[int]:
    count = stretches_in(pair.after.seconds)
    if count == 1 or pair.reference is None or pair.before.text == pair.after.text:
        return [pair.errors - pair.errors_before] + [0] * (count - 1)
    before, after = (
        errors_along(pair.reference, line.text, pair.language, count) for line in (pair.before, pair.after)
    )
    return [now - was for was, now in zip(before, after, strict=True)]


def _distance(before: Line, after: Line, language: str | None) -> int:
    return distance(before.text, after.text, language)


def failures_of(line: Line, baseline: Line, language: str | None) -> tuple[str, ...]:
    """Names of fields of `Failures`. With no transcript, the baseline's text says what to expect."""
    expected = baseline.text if line.reference is None else line.reference
    wrote = bool(units(line.text, language))
    nothing_said = line.silent or (line.reference is not None and not units(line.reference, language))
    found = {
        "empty": not wrote and not nothing_said and (line is baseline or bool(units(expected, language))),
        # A server does not say why it stopped, and may cut a loop in the middle of a word.
        "runaway": line.stop_reason in RUNAWAYS if line.stop_reason else loops(units(line.text, language)[:-1]),
        "changed_language": wrote
        and not nothing_said
        and (len({line.language, baseline.language} - {None}) > 1 or _other_language(line.text, expected, language)),
        "invented_on_silence": wrote and nothing_said,
        "retried": line.retried_windows > 0,
    }
    return tuple(name for name, happened in found.items() if happened)


def _other_language(text: str, expected: str, language: str | None) -> bool:
    """With the language token forced, a change shows only in the text: as another script, or as English."""
    scripts = {_script(text), _script(expected)} - {None}
    return len(scripts) > 1 or (language != "en" and _looks_english(text) and not _looks_english(expected))


@lru_cache(1 << 17)  # each row is compared with the same reference
def _script(text: str) -> str | None:
    names = (unicodedata.name(character, "?").split()[0] for character in text if character.isalpha())
    counts = Counter(_ONE_SCRIPT.get(name, name) for name in names)
    # One Chinese character is about a word, so a Latin name inside a Chinese sentence must not outvote it.
    return max(counts, key=lambda script: counts[script] * (1 if script == "LATIN" else 3), default=None)


def _looks_english(text: str) -> bool:
    words = units(text, None)
    return sum(word in _ENGLISH for word in words) >= max(2, len(words) / 6)
