"""A report on a terminal: one table, the reasons, and the recommendation last, where the eye lands."""

import shutil
import textwrap
from collections.abc import Sequence

from whisperq.evaluation.report import Report
from whisperq.reporting import machines, tables
from whisperq.system.tables import Table


def plain_table(table: Table) -> str:
    """Never wrapped or cut: a figure without the end of its interval would mislead."""
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]

    def line(cells: list[str]) -> str:
        pads = (str.ljust if column in table.text_columns else str.rjust for column in range(len(cells)))
        return "  ".join(pad(cell, width) for pad, cell, width in zip(pads, cells, widths, strict=True)).rstrip()

    return "\n".join(map(line, (table.header, ["-" * width for width in widths], *table.rows)))


def paragraph(text: str, indent: str = "") -> str:
    width = min(120, shutil.get_terminal_size((120, 0)).columns)
    return textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def render_terminal(report: Report) -> str:
    advice = "\n".join(paragraph(line) for line in f"Recommendation: {report.recommendation}".splitlines())
    return f"{render_evidence(report)}\n\n{advice}"


def render_evidence(report: Report) -> str:
    blocks = [
        paragraph(tables.headline(report)),
        plain_table(tables.main_table(report)),
        paragraph(tables.legend(report)),
        *(f"{title}:\n{plain_table(table)}" for title, table in tables.technique_tables(report).items()),
        "\n".join(paragraph(f"{row.name}: {row.reason}", "  ") for row in report.variants if row.baseline),
        paragraph(_divergences(report)),
        "\n".join(paragraph(f"Note: {note}", "  ") for note in report.notes),
    ]
    return "\n\n".join(block for block in blocks if block)


def _divergences(report: Report) -> str:
    listed = ", ".join(f"{name} {kl} ({same}%)" for name, kl, same, _ in tables.divergence_table(report).rows)
    lead = "KL divergence from the baseline, in millinats a token (and top-1 agreement)"
    return listed and f"{lead}: {listed}. {tables.DIVERGENCE_NOTE}"


def render_side_by_side(reports: Sequence[Report]) -> str:
    advice = zip(machines.labels(reports), reports, strict=True)
    blocks = [plain_table(machines.side_by_side(reports)), *map(paragraph, machines.cautions(reports))]
    return "\n\n".join([*blocks, *(paragraph(f"{label}: {report.recommendation}", "  ") for label, report in advice)])
