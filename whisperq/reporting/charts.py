"""Where each mark of a chart goes. Positions are percentages, so a chart fits any width and its text keeps its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from whisperq.scoring.rows import Row, Scoring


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


def scatter(rows: Sequence[Row], scoring: Scoring) -> Scatter | None:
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
