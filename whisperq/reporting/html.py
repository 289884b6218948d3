"""`report.html`: one file, with no script and nothing to fetch. A chart's positions are percentages, so it scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil, floor, log10
from pathlib import Path

import jinja2

from whisperq.reporting import breakdowns, machines, tables
from whisperq.reporting.answer import answers
from whisperq.reporting.notes import notes_for
from whisperq.reporting.reasons import FAILURE_NAMES, explain
from whisperq.reporting.report import Report
from whisperq.scoring.rows import Row, Scoring
from whisperq.scoring.text.alignment import align
from whisperq.scoring.text.words import words_of, written_out
from whisperq.system.progress import harmless

_CONTEXT = 8  # words kept at each end of a long run
_MOST_PIECES = 80


def render_html(reports: Sequence[Report]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(breakdowns=breakdowns, Axis=Axis, scatter_of=scatter_of, tables=tables)
    templates.globals.update(
        differences=differences, failure_names=FAILURE_NAMES, answers=answers, explain=explain, notes_for=notes_for
    )
    runs = list(zip(machines.labels(reports), reports, strict=True))
    return harmless(templates.get_template("page.html").render(runs=runs, reports=reports, machines=machines))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Sequence[float]) -> "Axis":
        """The shortest run of round steps that holds the values."""
        low, high = min(values), max(values)
        rough = (high - low or 1) / 4
        unit = 10 ** floor(log10(rough))
        step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
        first = floor(low / step)
        return cls(first * step, max(ceil(high / step), first + 1) * step, step)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """(position, label)"""
        values = (self.low + index * self.step for index in range(round((self.high - self.low) / self.step) + 1))
        return [(self.at(value), f"{round(value, 9):,g}") for value in values]


@dataclass(frozen=True)
class Point:
    row: Row
    latency: float
    error: float
    latency_span: tuple[float, float]
    error_span: tuple[float, float]


@dataclass(frozen=True)
class Scatter:
    x: Axis
    y: Axis
    points: list[Point]
    best: list[Point]  # fastest first
    budget: float  # the error rate above which a row hurts


def scatter_of(rows: Sequence[Row], scoring: Scoring) -> Scatter | None:
    """Error against latency, for the rows of one batch size. Emulated rows have no latency, and are left out."""
    baseline_error = None if rows[0].error_rate is None else rows[0].error_rate - (rows[0].error_delta or 0)
    shifts = {row.name: row.error_delta or 0 for row in rows[1:]}  # of a row that others are judged against
    levels = (None if baseline_error is None else baseline_error + shifts.get(row.against, 0) for row in rows)
    points = [point for point in map(_point, rows, levels) if point]
    if not points:
        return None
    budget = points[0].error - (points[0].row.error_delta or 0) + scoring.budget
    x = Axis.over([0, *(point.latency_span[1] for point in points)])
    y = Axis.over([budget, *(error for point in points for error in point.error_span)])
    return Scatter(x, y, points, [] if scoring.unusable else best_trade_offs(points), budget)


def best_trade_offs(points: Sequence[Point]) -> list[Point]:
    """Those that no other beats on both latency and error, by the estimates, among the baseline and the proven rows."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.latency, point.error)):
        if _is_decided(point.row) and (not best or point.error < best[-1].error):
            best.append(point)
    # The baseline does not win for want of data on the others.
    unopposed = all(point.row.baseline is None for point in best) and any(
        point.row.verdict == "inconclusive" for point in points
    )
    return [] if unopposed else best


def _is_decided(row: Row) -> bool:
    return row.baseline is None or (row.verdict == "pays-off" and not row.current)


def _point(row: Row, baseline_error: float | None) -> Point | None:
    if row.latency_ms is None or baseline_error is None or row.error_delta is None:
        return None
    # A row may have been scored on fewer clips than the baseline, so it is placed by its paired change.
    latency, error = row.latency_ms.mean, baseline_error + row.error_delta
    across, up = (latency, latency), (error, error)
    # The intervals are those of the paired differences, drawn around this row's own figures.
    if row.baseline and row.error_delta_ci:
        low, high = (max(0, error - row.error_delta + end) for end in row.error_delta_ci)
        up = low, high
    if row.baseline and row.total_speedup and row.total_speedup_ci and (row.concurrency or 1) == 1:
        slow, fast = (latency * row.total_speedup / end for end in row.total_speedup_ci)
        across = fast, slow
    return Point(row, latency, error, across, up)


@dataclass(frozen=True)
class Piece:
    same: str = ""
    missing: str = ""
    extra: str = ""


def differences(reference: str, text: str, language: str | None) -> list[Piece]:
    """On the normalized words, so that case and punctuation do not show as errors."""
    pieces = []
    steps = align(words_of(reference, language), words_of(text, language), language)
    for wrong, group in groupby(steps, lambda step: step.wrong):
        run = list(group)
        before = _shortened([word.text for step in run for word in step.expected])
        after = _shortened([word.text for step in run for word in step.heard])
        pieces.append(Piece(missing=before, extra=after) if wrong else Piece(same=before))
    return [*pieces[:_MOST_PIECES], Piece(same="…")] if pieces[_MOST_PIECES:] else pieces


def _shortened(words: list[str]) -> str:
    if len(words) > 3 * _CONTEXT:
        words = [*words[:_CONTEXT], f"… {len(words) - 2 * _CONTEXT} more …", *words[-_CONTEXT:]]
    return written_out(words)
