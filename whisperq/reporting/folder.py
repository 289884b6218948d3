"""The folder that an evaluation writes."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO

from whisperq.errors import InputError
from whisperq.evaluation.report import Line, Report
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


@contextmanager
def journal(out: Path) -> Iterator[Callable[[Line], None]]:
    """Yields a function that adds a line to `clips.jsonl`.

    An older report stays until the first line comes, so that a model that fails to load costs nothing.
    """
    with ExitStack() as stack:
        file: IO[str] | None = None

        def write(line: Line) -> None:
            nonlocal file
            if file is None:
                out.mkdir(parents=True, exist_ok=True)
                for name in (*_VIEWS, REPORT):
                    (out / name).unlink(missing_ok=True)
                file = stack.enter_context((out / JOURNAL).open("w", encoding="utf-8"))
            file.write(json.dumps(asdict(line), ensure_ascii=False) + "\n")
            file.flush()

        yield write


def write_report(report: Report, out: Path) -> None:
    write_json(out / REPORT, report.to_json())
    write_text(out / "report.md", render_markdown(report))
