"""The folder that an evaluation writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from whisperq.errors import InputError, first_line
from whisperq.evaluation.journal import JOURNAL, REPORT, UNFINISHED, VIEWS
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.results import Results
from whisperq.evaluation.run import run_evaluation
from whisperq.evaluation.spec import EvaluationSpec, without_calibration_audio
from whisperq.options import Budget, PathLike
from whisperq.reporting.best import check_best_folder, leave_best
from whisperq.reporting.html import render_html
from whisperq.reporting.invocation import Invocation
from whisperq.reporting.markdown import render_markdown
from whisperq.reporting.migration import upgraded
from whisperq.reporting.next_steps import judged_again, report_of
from whisperq.reporting.notes import about_calibration, about_the_models, baseline_lines
from whisperq.reporting.report import FORMAT_VERSION, Report
from whisperq.runtimes import Variant
from whisperq.system.files import check_writable, read_json, write_json, write_text
from whisperq.system.progress import log
from whisperq.system.staging import sole_writer


def check_report_folder(out: Path, overwrite: bool) -> None:
    check_writable(out)
    for marker, names in ((REPORT, (REPORT, *VIEWS)), (JOURNAL, (JOURNAL,)), (UNFINISHED, (UNFINISHED,))):
        present = [name for name in names if (out / name).exists()]
        if present and not _is_ours(out / marker):
            raise InputError(f"{out / present[0]} was not written by whisperq. Move it, or choose another --out.")
    if (out / REPORT).exists() and not (overwrite or (out / UNFINISHED).exists()):
        raise InputError(f"{out} already holds a report. Pass --overwrite to replace it, or choose another folder.")


def check_run_folder(out: Path, overwrite: bool, variants: Sequence[Variant], *inputs: PathLike | None) -> None:
    """The part of the check that has to know the run's models. A run that is resumed replaces its own winner."""
    folders = [
        each.folder for variant in variants if not variant.opaque for each in (variant.checkpoint, *variant.drafts)
    ]
    names = [variant.model.name for variant in variants if not variant.served]
    check_best_folder(out, overwrite or (out / UNFINISHED).exists(), [*folders, *names, *inputs])


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        opening = file.read(64)
    return not opening or b'"format_version"' in opening


def write_reports(reports: Sequence[Report], out: Path) -> None:
    """One run, or several side by side. The JSON goes first: the views can be made again from it."""
    runs = [report.to_json() for report in reports]
    write_json(out / REPORT, {"format_version": FORMAT_VERSION, "runs": runs} if runs[1:] else runs[0])
    write_text(out / "report.md", render_markdown(reports))
    write_text(out / "report.html", render_html(reports))


def report_on(
    models: Sequence[Variant], workload: Workload, spec: EvaluationSpec, invocation: Invocation | None = None
) -> Report:
    """Evaluates them. With an `invocation`, an interrupted run leaves the report so far."""
    everyone = [*models, *filter(None, [spec.current])]
    workload = replace(workload, data=without_calibration_audio(workload.data, everyone))
    notes, given = list(workload.data.notes), [clip.language for clip in workload.data.clips if clip.language]

    def warn(*warnings: str) -> None:
        for warning in warnings:
            log.warning(warning)
            notes.append(warning)

    def interrupted(so_far: Results) -> None:
        if invocation:
            write_reports([report_of(so_far, invocation, notes)], spec.out)
            log.info("The report so far is in %s", spec.out / "report.html")

    warn(*about_the_models(everyone, workload), *about_calibration(models, given))
    results = run_evaluation(models, workload, spec, interrupted)
    if not given:
        warn(*about_calibration(models, [line.language for line in baseline_lines(results) if line.language]))
    return report_of(results, invocation, notes)


def finish_run(report: Report, out: Path, variants: Sequence[Variant]) -> Report:
    """Once its reports and its winner are written, a run is no longer one to resume, unless its time limit ended it."""
    write_reports([report], out)  # first, so that a disk too full for the winner does not cost the results
    write_reports([report := leave_best(report, out, variants)], out)
    if report.stopped != "time":
        (out / UNFINISHED).unlink(missing_ok=True)
    return report


@contextmanager
def run_folder(out: Path, overwrite: bool) -> Iterator[None]:
    with sole_writer(out):
        check_report_folder(out, overwrite)  # again, since another run may have just finished
        yield


def read_reports(folder: Path) -> list[Report]:
    """The runs in a folder's `report.json`, or in that file itself. `clips.jsonl` is not needed."""
    path = folder if folder.is_file() else folder / REPORT
    if not path.is_file():
        way_out = "Give the --out of compare or evaluate"
        if (folder / JOURNAL).is_file():
            way_out = "That run did not finish: the same command resumes it"
        raise InputError(f"{folder} has no {REPORT}. {way_out}.")
    content = read_json(path)
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which needs a newer whisperq. Upgrade it.")
    try:
        reports = TypeAdapter(list[Report]).validate_python(list(map(upgraded, content.get("runs") or [content])))
    except ValidationError as error:
        first = error.errors()[0]
        problem: str | None = f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}"
    except (LookupError, TypeError, ValueError, StopIteration, ZeroDivisionError) as error:
        problem = f"{first_line(error)} is missing or wrong"
    else:
        problem = next(filter(None, map(_inconsistency, reports)), None)
    if problem:
        raise InputError(f"{path} is not a whole whisperq report ({problem}). Restore it from the original.")
    return [judged_again(report, Budget()) for report in reports]


def _inconsistency(report: Report) -> str | None:
    names = {row.name for row in report.variants}
    if not names or any(row.references - names for row in report.variants):
        return "a baseline's row is missing"
    missing = {"cpu", "cpu_features", "gpu", "threads", "versions"} - set(report.environment)
    return f"environment.{min(missing)} is missing" if missing else None
