"""`DIR/best`: the suggested row as a folder that runs by itself, with its settings and its evidence."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from whisperq.checkpoint import Checkpoint, Record, open_checkpoint
from whisperq.checkpoint.output import check_output_folder, staged_folder
from whisperq.checkpoint.record import EVALUATION, SERVE_SCRIPT, Evidence
from whisperq.errors import InputError, first_line
from whisperq.evaluation.decide import Ranking, undecided
from whisperq.options import Budget, PathLike
from whisperq.reporting.next_steps import judged_again, technique_options
from whisperq.reporting.public import public_report
from whisperq.reporting.report import Best, Report
from whisperq.reporting.tables import hardware
from whisperq.runtimes import RUNTIMES, Variant, find_model
from whisperq.runtimes.bundles import copy_model
from whisperq.scoring.rows import Row
from whisperq.system.files import write_json
from whisperq.system.progress import log

BEST = "best"
_SCRIPT = """\
#!/bin/sh
# Serves this folder with the settings that were timed. Further arguments are passed on.
cd "$(dirname "$0")" || exit
exec env {} "$@"
"""

Finder = Callable[[str], Checkpoint]  # from a model's name in a row


def best_folder(out: Path) -> Path:
    """`best`, unless that is something of the user's, such as a Trainer's best checkpoint."""
    names = (f"{BEST}-{number}" if number > 1 else BEST for number in count(1))
    return next(path for name in names if _evidence_in(path := out / name) or _is_free(path))


def _is_free(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not (path.exists() or path.is_symlink())


def _evidence_in(folder: Path) -> Evidence | None:
    with suppress(InputError):
        return Record.read(folder).evidence
    return None


def check_best_folder(out: Path, overwrite: bool, inputs: Iterable[PathLike | None]) -> None:
    folder = best_folder(out)
    if folder.name != BEST:
        log.warning("%s is not an earlier run's, and is left alone. The winner goes to %s.", out / BEST, folder)
    for path in (Path(given).expanduser() for given in inputs if given):
        if path.exists() and path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"This run would replace its own input, {folder}. Choose another --out.")
    check_output_folder(folder, overwrite)


def winner(report: Report) -> Row:
    """At the heaviest load, since a server batches."""
    ranking = Ranking.each(report)[-1]
    return ranking.suggested or ranking.plain


def leave_best(report: Report, out: Path, variants: Sequence[Variant]) -> Report:
    """For a run that has just ended. What an earlier run left is replaced, or removed where a server won."""
    folder, row = best_folder(out), winner(report)
    if row.runtime in RUNTIMES:
        local = [variant for variant in variants if not variant.opaque]
        models = {variant.model.name: variant.checkpoint for variant in local}
        drafts = {str(variant.techniques.draft): draft for variant in local for draft in variant.drafts}
        report = _save(report, folder, (drafts | models).__getitem__)
        log.info("%s holds %s, ready to run.", folder, row.name)
        return report
    if _evidence_in(folder):
        with staged_folder(folder):
            log.info("%s is removed, since it was an earlier run's and a server has no files to put there.", folder)
        with suppress(OSError):  # a user's own files stay
            folder.rmdir()
    return report


def locate_best(report: Report, home: Path) -> Report:
    """A saved run's folder may have moved since, or lost its `best`."""
    folder = best_folder(home)
    evidence = _evidence_in(folder) if report.best else None
    ours = evidence and (evidence.measured, evidence.data_fingerprint) == (report.created, report.data.fingerprint)
    return replace(report, best=Best(str(folder), evidence.row) if evidence and ours else None)


def follow_verdicts(report: Report) -> Report:
    """For a run that was judged again where it lies. `best` gets the new status, or the new winner."""
    if report.best is None:
        return report
    folder, row, held = Path(report.best.folder), winner(report), report[report.best.row]
    if row is not held:
        try:
            report = _save(report, folder, lambda name: _found_again(name, row, report, folder))
        except InputError as error:
            log.warning("%s still holds %s, and is marked as superseded. %s", folder, held.name, first_line(error))
        else:
            log.info("%s now holds %s, in place of %s.", folder, row.name, held.name)
            return report
    record = Record.read(folder)
    _write_figures(report, folder)
    replace(record, evidence=_evidence(report, held)).rewrite(folder)
    return report


def _found_again(name: str, row: Row, report: Report, folder: Path) -> Checkpoint:
    """The run's folder may have moved, and the command may be given from elsewhere."""
    base_model = report.invocation.options.get("base_model") if report.invocation else None
    nearby = [folder.parent / Path(name).name, folder] if name == row.model else [folder / "draft"]
    places: list[PathLike] = [*filter(Path.is_dir, nearby), name]
    for place in places:
        with suppress(InputError):
            model = find_model(place, base_model)
            is_it = name != row.model or model.digest == row.weights_digest
            if is_it and row.runtime in RUNTIMES and model.export_target in (None, row.runtime):
                return model
    raise InputError(f"The report now suggests {row.name}, but {name} is no longer there with the measured weights.")


def _save(report: Report, folder: Path, find: Finder) -> Report:
    row = winner(report)
    model, runtime, options = find(row.model), RUNTIMES[row.runtime], technique_options(row)
    drafts = {name: find(value) for name, value in options.items() if isinstance(value, str)}
    saved = judged_again(replace(report, best=Best(str(folder), row.name)), Budget())
    settings = replace(
        report.settings,
        runtime=row.runtime,
        quantization=row.scheme if row.scheme != model.scheme and row.scheme in runtime.load_time_schemes else None,
        techniques=options | {name: name for name in drafts},
        environment=model.record.stored.environment | report.settings.environment,
    )
    evidence = _evidence(saved, row)
    with staged_folder(folder) as stage:
        record = copy_model(model, runtime, stage)
        for name, draft in drafts.items():
            (stage / name).mkdir()
            copy_model(draft, runtime, stage / name).write(stage / name)
        if evidence.serve_command:
            (script := stage / SERVE_SCRIPT).write_text(_SCRIPT.format(evidence.serve_command), encoding="utf-8")
            script.chmod(script.stat().st_mode | 0o111)
        (stage / EVALUATION).touch()  # for the record to list
        replace(record, settings=settings, evidence=evidence).write(stage)
        _write_figures(saved, stage)
    return saved


def _write_figures(report: Report, folder: Path) -> None:
    """For the card. Opening the folder also refuses a copy that is not whole."""
    [public] = public_report([report], open_checkpoint(folder), None)
    write_json(folder / EVALUATION, public.to_json())


def _evidence(report: Report, row: Row) -> Evidence:
    choice, command = report.choices[-1], row.serve_command
    return Evidence(
        row=row.name,
        status=choice.status if row.name == winner(report).name else "superseded",
        measured=report.created,
        hardware=hardware(report),
        deviations=list(row.deviations),
        batch_size=row.batch_size,
        data_fingerprint=report.data.fingerprint,
        clips=row.scored_clips,
        metric=report.scoring.metric,
        error_rate=row.error_rate,
        error_delta=row.error_delta,
        error_delta_ci=list(row.error_delta_ci) if row.error_delta_ci else None,
        worst_case_points=row.worst_case_points,
        budget=report.scoring.budget,
        speedup=row.total_speedup,
        speedup_ci=list(row.total_speedup_ci) if row.total_speedup_ci else None,
        undecided=undecided(row, report),
        serve_command=command and RUNTIMES[row.runtime].published_command(command, ".", None),
    )
