"""The tables that go beyond the average: against what runs today, by slice, and for names and numbers."""

from dataclasses import dataclass

from whisperq.evaluation.reasons import METRIC_NAMES
from whisperq.evaluation.report import Report
from whisperq.evaluation.standing import holds_against_current, hurts_against_current
from whisperq.scoring.rows import JudgedSlice, Row
from whisperq.system.tables import NONE, Table, number, with_interval

_MOST_SLICES = 60  # in a view; `report.json` has them all


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: list[tuple[str, Table, bool]]  # (a heading if it needs one, the table, whether it holds bad news)


def sections(report: Report) -> list[Section]:
    return [section for make in (_current, _slices, _recall) if (section := make(report)).tables]


def _current(report: Report) -> Section:
    def accuracy(row: Row) -> str:
        return (
            "holds"
            if holds_against_current(row, scoring)
            else "hurts"
            if hurts_against_current(row, scoring)
            else "unknown"
        )

    scoring = report.scoring
    rows = [
        [
            row.name,
            number(row.current_clips, ",.0f"),
            with_interval(row.current_speedup, row.current_speedup_ci, ".2f", "x"),
            with_interval(row.current_error_delta, row.current_error_delta_ci, "+.2f"),
            number(row.current_worst_case_points, "+.2f"),
            accuracy(row),
        ]
        for row in report.variants
        if row.current_clips is not None
    ]
    table = Table(["variant", "clips", "speed-up", "change", "worst case", "accuracy"], rows, (0, 5))
    note = "Each row against current, on the clips that both have. The worst case allows for picking the best row."
    return Section("Against what you run today", note, [("", table, True)] if rows else [])


def _slices(report: Report) -> Section:
    found: dict[tuple[str, str], list[tuple[Row, JudgedSlice]]] = {}
    for row in report.variants:
        for part in row.slices if row.baseline else ():
            found.setdefault((part.by, part.value), []).append((row, part))
    first = {(part.by, part.value): part for part in report.variants[0].slices}
    tables = []
    for key, own in found.items() if len(found) > 1 else ():
        whole, hurt = first[key], [row.name for row, part in own if part.accuracy == "hurts"]
        heading = f"{whole.name}: {whole.clips:,} clip(s)"
        if whole.error_rate is not None and whole.metric != "disagreement":
            heading += f", {report.variants[0].name}'s {METRIC_NAMES[whole.metric]} {whole.error_rate:.2f}%"
        rows = [
            [
                row.name,
                f"{part.clips:,}",
                with_interval(part.error_delta, part.error_delta_ci, "+.2f"),
                number(part.budget),
                part.accuracy or NONE,
            ]
            for row, part in own
        ]
        table = Table(["variant", "clips", "change", "budget", "accuracy"], rows, (0, 4))
        tables.append((heading + f"; hurt by {', '.join(hurt)}" * bool(hurt), table, bool(hurt)))
    tables.sort(key=lambda each: not each[2])
    note = "Each slice has its own budget, and the intervals are widened for the number of slices."
    if tables[_MOST_SLICES:]:
        note += f" These are {_MOST_SLICES} of {len(tables):,}, those that are hurt first; report.json has them all."
    return Section("Slices", note, tables[:_MOST_SLICES])


def _recall(report: Report) -> Section:
    rows = [
        [
            row.name,
            kind,
            f"{own.count:,}",
            number(own.recall, ".1f"),
            with_interval(own.recall_delta, own.recall_delta_ci, "+.1f") if row.baseline else NONE,
        ]
        for kind in ("terms", "numbers")
        for row in report.variants
        if (own := getattr(row, kind)) and (own.count or kind == "terms")
    ]
    note = "Recall is the share of those in the transcripts that were written rightly. Its change is in points."
    table = Table(["variant", "of", "count", "recall %", "change"], rows, (0, 1))
    return Section("Names and numbers", note, [("", table, False)] if rows else [])
