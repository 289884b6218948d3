"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from whisperq.evaluation.report import Report
from whisperq.reporting import breakdowns, charts, machines, tables
from whisperq.reporting.answer import answers
from whisperq.reporting.differences import differences
from whisperq.reporting.notes import notes_for
from whisperq.reporting.reasons import FAILURE_NAMES, explain
from whisperq.system.printing import harmless


def render_html(reports: Sequence[Report]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(breakdowns=breakdowns, charts=charts, tables=tables)
    templates.globals.update(
        differences=differences, failure_names=FAILURE_NAMES, answers=answers, explain=explain, notes_for=notes_for
    )
    runs = list(zip(machines.labels(reports), reports, strict=True))
    return harmless(templates.get_template("page.html").render(runs=runs, reports=reports, machines=machines))
