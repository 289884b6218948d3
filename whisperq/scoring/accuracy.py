"""One variant's errors, held clip by clip against the baseline's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from whisperq.data.languages import UNSPACED
from whisperq.scoring.error_counts import count_errors
from whisperq.scoring.failures import failures_of
from whisperq.scoring.intervals import Interval, choose_groups, error_interval
from whisperq.scoring.rows import Failures, Line, WorseClip, grouping
from whisperq.scoring.verdict import Metric

_WORST_LISTED = 10


@dataclass(frozen=True)
class Score:
    error_rate: float | None
    delta: float | None
    interval: Interval | None
    breakage: Interval | None  # the part of the increase from new runaways and empty outputs
    failures: Failures
    worst: tuple[WorseClip, ...]


class Scorer:
    """Made from the plain float baseline's lines. Other variants' lines must be in the same order of clips."""

    def __init__(self, baseline: Sequence[Line], seed: int, labelled: bool | None = None) -> None:
        """`labelled` is for a part of the clips, which has to be scored in the same way as the whole."""
        self._baseline = baseline
        self._seed = seed
        if labelled is None:
            labelled = any(line.reference is not None for line in baseline)
        self._references = [line.reference if labelled else line.text for line in baseline]
        self._scored = [index for index, reference in enumerate(self._references) if reference is not None]
        self._languages = [line.given_language or line.language for line in baseline]
        self._errors, self._words = self._count(baseline)

        scored = [baseline[index] for index in self._scored]
        self.resampled, self._groups = choose_groups(*grouping(scored), ("clips", [line.clip for line in scored]))
        self.clips, self.words = len(scored), int(self._words.sum())
        self.languages = tuple(sorted({self._languages[index] or "unknown" for index in self._scored}))
        by_character = set(self.languages) <= UNSPACED
        self.metric: Metric = "disagreement" if not labelled else "cer" if by_character else "wer"

    def score(self, lines: Sequence[Line]) -> Score:
        errors, _ = self._count(lines)
        increases = errors - self._errors
        failures = list(map(failures_of, lines, self._baseline, self._languages))
        before = map(failures_of, self._baseline, self._baseline, self._languages)
        new = [set(now) - set(then) for now, then in zip(failures, before, strict=True)]
        broken = np.array([bool(new[index] & {"runaway", "empty"}) for index in self._scored])
        counts = Counter(name for names in failures for name in names)

        def describe(place: int) -> WorseClip:
            index = self._scored[place]
            return WorseClip(
                clip=lines[index].clip,
                language=self._languages[index],
                errors=int(errors[place]),
                baseline_errors=int(self._errors[place]),
                words=int(self._words[place]),
                reference=self._references[index] or "",
                baseline_text=self._baseline[index].text,
                text=lines[index].text,
                failures=failures[index],
            )

        worst = [
            describe(place) for place in np.argsort(-increases, kind="stable")[:_WORST_LISTED] if increases[place] > 0
        ]
        interval = error_interval(increases, self._words, self._groups, self._seed)
        if interval and self.metric == "disagreement":  # it cannot be negative
            interval = max(0.0, interval[0]), interval[1]
        return Score(
            error_rate=100 * int(errors.sum()) / self.words if self.words else None,
            delta=100 * int(increases.sum()) / self.words if self.words else None,
            interval=interval,
            breakage=error_interval(increases * broken, self._words, self._groups, self._seed),
            failures=Failures(**{field.name: counts[field.name] for field in fields(Failures)}),
            worst=tuple(worst),
        )

    def change(self, before: Sequence[Line], after: Sequence[Line]) -> tuple[float | None, Interval | None]:
        """Between two variants, in points."""
        increases = self._count(after)[0] - self._count(before)[0]
        delta = 100 * int(increases.sum()) / self.words if self.words else None
        return delta, error_interval(increases, self._words, self._groups, self._seed)

    def _count(self, lines: Sequence[Line]) -> tuple[np.ndarray, np.ndarray]:
        counts = [count_errors(self._references[at] or "", lines[at].text, self._languages[at]) for at in self._scored]
        return np.array([count.errors for count in counts]), np.array([count.words for count in counts])
