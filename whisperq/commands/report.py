"""The `report` job: saved runs, rendered again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from whisperq.errors import InputError
from whisperq.evaluation.journal import JOURNAL, REPORT
from whisperq.options import Budget, PathLike, RunOptions, listed, takes_keywords
from whisperq.reporting.best import follow_verdicts, locate_best
from whisperq.reporting.folder import check_report_folder, read_reports, write_reports
from whisperq.reporting.next_steps import judged_again
from whisperq.reporting.report import Report
from whisperq.reporting.tables import hardware
from whisperq.system.files import check_writable
from whisperq.system.progress import log
from whisperq.system.staging import sole_writer


@dataclass(frozen=True)
class Rendered:
    runs: tuple[Report, ...]
    folder: Path | None  # None: several runs, and no `out` to write them to


@takes_keywords
def report(
    *folders: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    budget: Budget,
    price_per_hour: float | Sequence[float] | None = None,
    overwrite: bool = False,
) -> Rendered:
    """Judges saved runs again, and measures nothing. With no `out`, one folder is rendered where it is,
    and its `best` follows the new verdicts.

    `price_per_hour` is one price, or one for each run.
    """
    paths = list(map(Path, listed(folders)))
    if not paths:
        raise InputError("Give at least one folder that compare or evaluate wrote.")
    saved = [locate_best(run, path.parent if path.is_file() else path) for path in paths for run in read_reports(path)]
    prices = _prices(price_per_hour, saved)
    runs = tuple(judged_again(run, budget, price) for run, price in zip(saved, prices, strict=True))
    folder = _destination(paths, out, overwrite)
    if folder:
        with sole_writer(folder):
            if not runs[1:] and runs[0].best and Path(runs[0].best.folder).parent == folder:
                runs = (follow_verdicts(runs[0]),)
            write_reports(runs, folder)
    return Rendered(runs, folder)


def _prices(given: float | Sequence[float] | None, runs: Sequence[Report]) -> Sequence[float | None]:
    prices = list(given) if isinstance(given, Sequence) else [given]
    prices = [RunOptions(price).price_per_hour for price in prices]  # for its refusals
    if len(prices) == 1:
        if prices[0] and len(set(map(hardware, runs))) > 1:
            log.warning("One price is applied to different machines. To give each its own, repeat --price-per-hour.")
        return prices * len(runs)
    if len(prices) != len(runs):
        raise InputError(f"Got {len(prices)} prices for {len(runs)} run(s). Give one, or one for each, in order.")
    return prices


def _destination(paths: Sequence[Path], out: PathLike | None, overwrite: bool) -> Path | None:
    homes = {path.parent if path.name == REPORT else path for path in paths}
    if not paths[1:] and (home := homes.pop()).is_dir() and (out is None or Path(out).resolve() == home.resolve()):
        check_writable(home)
        return home
    if out is None:
        return None
    folder = Path(out)
    if (folder / JOURNAL).exists() or folder.resolve() in {home.resolve() for home in homes}:
        raise InputError(f"--out {folder} holds a run of its own, which would be lost. Choose another folder.")
    check_report_folder(folder, overwrite)
    return folder
