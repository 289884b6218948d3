"""Runs from several machines, side by side."""

from collections import defaultdict
from collections.abc import Sequence

from whisperq.evaluation.loads import load_suffix
from whisperq.reporting.answer import answers
from whisperq.reporting.reasons import METRIC_NAMES
from whisperq.reporting.report import Report
from whisperq.reporting.tables import COST, cost_basis, hardware, is_partial, mean, verdict
from whisperq.scoring.rows import Row
from whisperq.system.tables import NONE, Table, money, number, with_interval


def labels(reports: Sequence[Report]) -> list[str]:
    """The hardware, with the runtime and then the run's place where that does not tell them apart."""
    names = [hardware(report) for report in reports]
    if len(set(names)) < len(names):
        names = [f"{report.variants[0].runtime} on {name}" for report, name in zip(reports, names, strict=True)]
    return [name if names.count(name) == 1 else f"Run {place}, {name}" for place, name in enumerate(names, 1)]


def side_by_side(reports: Sequence[Report]) -> Table:
    """Each variant's machines are on consecutive lines."""
    priced, lines = any(report.price_per_hour for report in reports), []
    header = ["variant", "machine", "error %", "change", "ms", "RTFx", "against its float", COST, "verdict"]
    runs = dict(zip(labels(reports), reports, strict=True))
    for name, found in _matched(reports).items():
        for place, (label, row) in enumerate(found):
            cells = [
                "" if place else name,
                label,
                NONE
                if is_partial(row, runs[label])
                else f"{number(row.error_rate)} {METRIC_NAMES[runs[label].scoring.metric]}",
                with_interval(row.error_delta, row.error_delta_ci, "+.2f") if row.baseline else NONE,
                number(mean(row.latency_ms), ",.0f") if row.kernels != "emulated" else "emulated",
                number(row.rtfx, ",.1f"),
                with_interval(row.total_speedup, row.total_speedup_ci, ".2f", "x") if row.baseline else NONE,
                money(cost) if (cost := runs[label].cost(row)) else NONE,
                verdict(row) + " (weight-only)" * (row.kernels == "weight-only"),
            ]
            lines.append(cells)
    kept = [column for column, title in enumerate(header) if priced or title != COST]
    header, *lines = ([cells[column] for column in kept] for cells in (header, *lines))
    return Table(header, lines, (0, 1, len(header) - 1))


def decision(report: Report) -> str:
    return " ".join(text for answer in answers(report) for text in (answer.headline, *answer.sentences))


def cautions(reports: Sequence[Report]) -> list[str]:
    """What the table means, and whatever stops its lines from being compared."""
    found = [
        "Brackets are 95% intervals within one run. The machines were not interleaved, so nothing between them has one."
    ]
    if len({report.data.fingerprint for report in reports}) > 1:
        found.append("These runs used different audio, so neither their error rates nor their times can be compared.")
    if len({report.variants[0].runtime for report in reports}) > 1:
        found.append("These runs used different runtimes, so a difference between them is not the hardware's alone.")
    if len({report.scoring.normalizer for report in reports}) > 1:
        found.append("These runs were scored with different normalizers, so the same text may have other error rates.")
    if len({report.scoring.budget for report in reports}) > 1:
        found.append(
            "Their accuracy budgets differ. To set one for all, pass --max-wer-increase or --max-disagreement."
        )
    unlike = [name for name, rows in _matched(reports).items() if len({row.weights_digest for _, row in rows}) > 1]
    if unlike:
        found.append(f"The weights are not the same in every run for: {', '.join(unlike)}.")
    named = zip(labels(reports), reports, strict=True)
    return found + [f"{label}: {cost_basis(report)}" for label, report in named if report.price_per_hour]


def _matched(reports: Sequence[Report]) -> dict[str, list[tuple[str, Row]]]:
    """By name and load. A row's name shows its load only where its own run had several."""
    found = defaultdict(list)
    for label, report in zip(labels(reports), reports, strict=True):
        for row in report.variants:
            load = load_suffix(row.batch_size, row.concurrency)
            found[row.name.removesuffix(load) + load].append((label, row))
    return found
