"""The folder that an evaluation writes."""

from pathlib import Path
from typing import IO

from whisperq.errors import InputError
from whisperq.evaluation.report import Report
from whisperq.files import check_writable, write_json, write_text
from whisperq.reporting.markdown import render_markdown

REPORT = "report.json"
JOURNAL = "clips.jsonl"
_VIEWS = ("report.md",)


def check_report_folder(out: Path, overwrite: bool) -> None:
    check_writable(out)
    for marker, names in ((REPORT, (REPORT, *_VIEWS)), (JOURNAL, (JOURNAL,))):
        present = [name for name in names if (out / name).exists()]
        if present and not _is_ours(out / marker):
            raise InputError(f"{out / present[0]} was not written by whisperq. Move it, or choose another --out.")
    if (out / REPORT).exists() and not overwrite:
        raise InputError(f"{out} already holds a report. Pass --overwrite to replace it, or choose another folder.")


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        opening = file.read(64)
    return not opening or b'"format_version"' in opening


def open_journal(out: Path) -> IO[str]:
    """Starts `clips.jsonl`. An older report goes first, since it would no longer describe the lines beside it."""
    out.mkdir(parents=True, exist_ok=True)
    for name in (*_VIEWS, REPORT):
        (out / name).unlink(missing_ok=True)
    return (out / JOURNAL).open("w", encoding="utf-8")


def write_report(report: Report, out: Path) -> None:
    write_json(out / REPORT, report.to_json())
    write_text(out / "report.md", render_markdown(report))
