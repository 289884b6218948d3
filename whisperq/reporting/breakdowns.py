"""The tables that go beyond the average: against what runs today, by slice, and for names and numbers."""

from dataclasses import dataclass

from whisperq.reporting.reasons import METRIC_NAMES
from whisperq.reporting.report import Report
from whisperq.system.tables import NONE, Table, number, with_interval

_MOST_SLICES = 60  # in a view; `report.json` has them all


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: list[tuple[str, Table, bool]]  # (a heading if it needs one, the table, whether to show it open)


def sections(report: Report) -> list[Section]:
    return [section for make in (_current, _slices, _recall) if (section := make(report)).tables]


def _current(report: Report) -> Section:
    rows = [
        [
            row.name,
            f"{found.clips:,}",
            with_interval(found.speedup, found.speedup_ci, ".2f", "x"),
            with_interval(found.error_delta, found.error_delta_ci, "+.2f"),
        ]
        for row in report.variants
        if (found := row.against_current)
    ]
    note = "Each row against current, on the clips that both have, with 95% intervals. The proof is against float."
    return Section(
        "Against what you run today",
        note,
        [("", Table(["variant", "clips", "speed", "change"], rows), True)] if rows else [],
    )


def _slices(report: Report) -> Section:
    """A table for each row. Those that hurt a slice, and the suggested one, are shown open."""
    suggested, tables = {choice.suggested for choice in report.choices}, []
    for row in (row for row in report.variants if row.accuracy and row.slices[1:]):
        hurt = sum(part.accuracy == "hurts" for part in row.slices)
        shown = sorted(row.slices, key=lambda part: part.accuracy != "hurts")[:_MOST_SLICES]
        cells = [
            [
                part.name,
                f"{part.clips:,}",
                NONE
                if part.metric == "disagreement" or report.scoring.untranscribed_clips
                else f"{number(part.baseline_error_rate)} {METRIC_NAMES[part.metric]}",
                with_interval(part.error_delta, part.error_delta_ci, "+.2f"),
                number(part.budget),
                part.accuracy or NONE,
            ]
            for part in shown
        ]
        table = Table(["slice", "clips", "baseline %", "change", "budget", "accuracy"], cells, (0, 5))
        heading = f"{row.name}: {hurt} of {len(row.slices):,} slices shown to be hurt"
        tables.append((heading, table, bool(hurt) or row.name in suggested))
    note = "Each slice has its own budget, and the intervals are widened for the number of slices."
    if report.variants[0].slices[_MOST_SLICES:]:
        note += f" A table has at most {_MOST_SLICES}, with those that are hurt first. report.json has them all."
    return Section("Slices", note, tables)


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
