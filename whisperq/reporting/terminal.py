"""A report on a terminal: the decision, one table, and the command to run next. The detail is in the other views."""

import re
from collections.abc import Sequence
from dataclasses import replace

from whisperq.reporting import machines
from whisperq.reporting.answer import Answer, answers
from whisperq.reporting.report import Report
from whisperq.system.tables import Table
from whisperq.system.terminal import WIDTH, paragraph, plain_table, printable

_SHORTEST_NAME = 20
_GAP = "  "


def render_terminal(report: Report) -> str:
    blocks, steps = [], dict[str, str]()
    for answer in answers(report):
        first, *others = answer.sentences or [""]
        blocks += ["\n".join(map(paragraph, [f"{answer.headline} {first}", *others])), render_evidence(answer)]
        steps = steps | {step.command: step.text for step in answer.steps if step.command not in steps}
    return "\n\n".join([*blocks, *(f"{paragraph(text)}\n{_command(command)}" for command, text in steps.items())])


def render_evidence(answer: Answer) -> str:
    """It has as many of its columns as fit. A name that is still too long keeps its end, which tells rows apart."""
    table = answer.table
    names = [printable(cells[0]) for cells in table.rows]

    def name_room() -> int:
        return max(map(len, names)) + WIDTH - max(map(len, plain_table(table).splitlines()))

    for title in ("MB", "from quantization"):
        if title in table.header and name_room() < min(_SHORTEST_NAME, max(map(len, names))):
            at = table.header.index(title)
            header, *rows = ([*cells[:at], *cells[at + 1 :]] for cells in (table.header, *table.rows))
            table = Table(header, rows, (*table.text_columns[:-1], len(header) - 1))
    room = max(_SHORTEST_NAME, name_room())
    fitting = [name if len(name) <= room else f"{name[: room // 3]}...{name[room // 3 + 3 - room :]}" for name in names]
    rows = [[name, *cells[1:]] for name, cells in zip(fitting, table.rows, strict=True)]
    return f"{plain_table(replace(table, rows=rows))}\n{paragraph(' '.join(answer.remarks))}"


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
