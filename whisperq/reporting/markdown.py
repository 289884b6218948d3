"""`report.md`"""

import re
from collections.abc import Sequence

from whisperq.reporting import breakdowns, machines, tables
from whisperq.reporting.answer import answers
from whisperq.reporting.notes import notes_for
from whisperq.reporting.reasons import FAILURE_NAMES, explain
from whisperq.reporting.report import Report
from whisperq.scoring.rows import Row
from whisperq.system.progress import harmless
from whisperq.system.tables import Table

_WORST_SHOWN = 3


def escape(text: str) -> str:
    """Transcripts and file names stay text: no markup, no HTML, no new table cell or line."""
    text = harmless(" ".join(text.split())).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=[ #])|:(?=//)", r"\\\g<0>", text)


def table(content: Table) -> str:
    rule = ["---" if column in content.text_columns else "---:" for column in range(len(content.header))]
    rows = [list(map(escape, content.header)), rule, *([escape(cell) for cell in row] for row in content.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def code_block(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{harmless(text.rstrip())}\n{fence}"


def render_markdown(reports: Sequence[Report]) -> str:
    if not reports[1:]:
        return _run(reports[0], "")
    labels = machines.labels(reports)
    advice = [
        f"**{escape(label)}**: {escape(machines.decision(run))}" for label, run in zip(labels, reports, strict=True)
    ]
    blocks = [f"# {tables.TITLE}", bullets(advice), table(machines.side_by_side(reports))]
    blocks += map(escape, machines.cautions(reports))
    return "\n\n".join([*blocks, *map(_run, reports, labels)])


def _run(report: Report, title: str) -> str:
    unlabelled = report.scoring.metric == "disagreement"
    blocks = [f"# {escape(title)}" if title else "", *opening(report), escape(tables.legend(report))]
    blocks += [escape(tables.headline(report)), bullets([escape(note) for note in notes_for(report)])]
    blocks += ["## Every row", table(tables.every_row(report)), escape(tables.every_rows_legend(report))]
    if report.screening:
        blocks += [f"## {tables.SCREENING}", tables.SCREENING_NOTE, table(tables.screening_table(report))]
    for section in breakdowns.sections(report):
        blocks += [f"## {section.title}", escape(section.note)]
        for heading, content, _ in section.tables:
            blocks += [heading and f"### {escape(heading)}", table(content)]
    reasons = [
        f"**{escape(row.name)}**, {tables.verdict(row)}. {escape(explain(row, report))}" for row in report.variants
    ]
    blocks += ["## Why", bullets(reasons)]
    if (drafts := tables.draft_table(report)).rows:
        blocks += [f"## {tables.DRAFT}", table(drafts)]
    if (timing := tables.timing_table(report)).rows:
        blocks += ["## Time and memory", table(timing)]
    if (divergence := tables.divergence_table(report)).rows:
        blocks += [f"## {tables.DIVERGENCE}", tables.DIVERGENCE_NOTE, table(divergence)]
    if report.variants[0].by_length[1:]:
        blocks += ["## By clip length", table(tables.length_table(report))]
    blocks += ["## What an average hides", "Numbers of clips.", table(tables.failure_table(report))]
    if worse := [row for row in report.variants if row.worst_clips]:
        blocks.append("## Clips worth transcribing" if unlabelled else "## Clips that got worst")
        blocks += [_worst(row, unlabelled) for row in worse]
    if commands := tables.serve_commands(report):
        blocks += [f"## {tables.SERVING}", tables.SERVING_NOTE]
        blocks += [f"{escape(names)}:\n\n{code_block('sh', command)}" for command, names in commands.items()]
    blocks += ["## What ran", table(tables.setup_table(report)), escape(tables.provenance(report))]
    return "\n\n".join(block for block in blocks if block) + "\n"


def opening(report: Report, steps: bool = True) -> list[str]:
    blocks = []
    for answer in answers(report):
        lead = " ".join([f"**{escape(answer.headline)}**", *map(escape, answer.sentences)])
        blocks += [lead, table(answer.table), escape(" ".join(answer.remarks))]
        blocks += [
            block for step in answer.steps * steps for block in (escape(step.text), code_block("sh", step.command))
        ]
    return blocks


def _worst(row: Row, unlabelled: bool) -> str:
    lines = [f"### {escape(row.name)}", ""]
    for clip in row.worst_clips[: None if unlabelled else _WORST_SHOWN]:
        changed, errors = f"{clip.errors} of {clip.words} changed", f"{clip.baseline_errors} to {clip.errors} errors"
        count = changed if unlabelled else errors
        lines.append(f"- {escape(clip.clip)}: {', '.join([count, *(FAILURE_NAMES[name] for name in clip.failures)])}")
        texts = {"reference": clip.reference, "baseline": clip.baseline_text, "this variant": clip.text}
        for label, text in list(texts.items())[unlabelled:]:
            lines.append(f"  - {label}: {escape(text[:600]) or '(nothing)'}{'...' if text[600:] else ''}")
    return "\n".join(lines)
