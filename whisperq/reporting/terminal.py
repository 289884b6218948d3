"""A report on a terminal: the decision, one table, and the command to run next. The detail is in the other views."""

import re
import shutil
import textwrap
from collections.abc import Sequence

from whisperq.evaluation.report import Report
from whisperq.reporting import machines, tables
from whisperq.scoring.rows import Row
from whisperq.system.printing import harmless
from whisperq.system.tables import Table, with_interval

WIDTH = 100
_SLICES_NAMED = 2
_GAP = "  "
_LAYOUT = re.compile("[\t\n\u202a-\u202e\u2066-\u2069]")  # they would break or reorder a line


def printable(text: str) -> str:
    return _LAYOUT.sub(lambda found: ascii(found[0])[1:-1], harmless(text))


def plain_table(table: Table) -> str:
    """Never wrapped or cut: a figure without the end of its interval would mislead."""
    header, *rows = ([printable(cell) for cell in cells] for cells in (table.header, *table.rows))
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: list[str]) -> str:
        pads = (str.ljust if column in table.text_columns else str.rjust for column in range(len(cells)))
        return _GAP.join(pad(cell, width) for pad, cell, width in zip(pads, cells, widths, strict=True)).rstrip()

    return "\n".join(map(line, (header, ["-" * width for width in widths], *rows)))


def paragraph(text: str, indent: str = "") -> str:
    width, text = min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns), printable(" ".join(text.split()))
    return textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def render_terminal(report: Report) -> str:
    loads = [f"At {choice.load}: " if report.choices[1:] else "" for choice in report.choices]
    blocks = [paragraph(load + choice.summary) for load, choice in zip(loads, report.choices, strict=True)]
    steps: dict[str, str] = {}
    for load, choice in zip(loads, report.choices, strict=True):
        steps = {command: load + step for step, command in reversed(choice.steps)} | steps
    shown = (f"{paragraph(step)}\n{_command(command)}" for command, step in reversed(steps.items()))
    return "\n\n".join([*blocks, render_evidence(report), *shown])


def render_evidence(report: Report) -> str:
    plain, current = report.variants[0].name, any(row.current for row in report.variants)
    caption = [
        f"{tables.amount(report)}. Change (95% interval) and speed are against {plain}"
        + ", and current is what you run today" * current
        + ".",
        f"{report.data.skipped:,} recording(s) could not be used." * bool(report.data.skipped),
        *(f"{name} has no row, since its checkpoint was broken." for name in report.dropped),
        tables.UNDECIDED * any(row.undecided for row in report.variants),
        *(
            f"{row.name} hurts {', '.join(hurt[:_SLICES_NAMED])}{' and more' * bool(hurt[_SLICES_NAMED:])}."
            for row in report.variants
            if row.slices[1:] and (hurt := [part.name for part in row.slices if part.accuracy == "hurts"])
        ),
    ]
    return f"{plain_table(_decision_table(report))}\n{paragraph(' '.join(filter(None, caption)))}"


def _decision_table(report: Report) -> Table:
    """Has as many of its columns as fit. A name that is still too long keeps its end, which tells rows apart."""
    rows, metric = report.variants, f"{tables.metric_name(report)} %"
    served = any(row.concurrency for row in rows)
    batched = served or any(row.batch_size > 1 for row in rows)

    def cells(row: Row) -> dict[str, str]:
        shared = tables.every_cell(row, report)
        return {
            "variant": printable(row.name),
            **{name: shared[name] for name in ("clips", metric, "change", "ms", "p95", "RTFx")},
            "speed": shared["total"],
            "vs current": with_interval(row.current_speedup, None, ".2f", "x"),
            **{name: shared[name] for name in ("MB", "verdict")},
        }

    every = list(map(cells, rows))
    wanted = {
        "clips": any(tables.is_partial(row, report) for row in rows),
        "p95": served,
        "RTFx": batched,
        "vs current": any(row.current for row in rows),
        "MB": any(row.compared_bytes for row in rows),
    }
    widths = {name: max(len(name), *(len(own[name]) for own in every)) for name in every[0] if wanted.get(name, True)}

    def excess() -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - WIDTH

    for name in ("MB", "p95", "RTFx", "ms", metric, "vs current"):
        if excess() > 0:
            widths.pop(name, None)
    room = widths["variant"] - max(0, excess())
    for own in (own for own in every if len(own["variant"]) > room):
        own["variant"] = f"{own['variant'][: room // 3]}...{own['variant'][room // 3 + 3 - room :]}"
    return Table(list(widths), [[own[name] for name in widths] for own in every], (0, len(widths) - 1))


def _command(command: str) -> str:
    """Broken between words, so that it can be pasted. Quoted text stays whole."""
    lines = [" "]
    for word in re.findall(r"""(?:--[\w-]+ (?!--))?(?:'[^']*'|"[^"]*"|\S)+""", command):
        if len(lines[-1]) + len(word) > WIDTH - 3 and lines[-1].strip():
            lines.append("     ")
        lines[-1] += f" {printable(word)}"
    return " \\\n".join(lines)


def render_side_by_side(reports: Sequence[Report]) -> str:
    advice = (
        f"{label}: {machines.decision(run)}" for label, run in zip(machines.labels(reports), reports, strict=True)
    )
    blocks = [plain_table(machines.side_by_side(reports)), *map(paragraph, machines.cautions(reports))]
    return "\n\n".join([*(paragraph(text, "  ") for text in advice), *blocks])
