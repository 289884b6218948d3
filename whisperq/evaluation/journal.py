"""`clips.jsonl` as it is written, and what an interrupted run needs in order to go on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, Self

from pydantic import TypeAdapter

from whisperq.errors import InputError
from whisperq.evaluation.results import Trial
from whisperq.scoring.rows import Line
from whisperq.system.files import read_json, write_json, write_text
from whisperq.system.progress import log

REPORT = "report.json"
VIEWS = ("report.md", "report.html")
JOURNAL = "clips.jsonl"
SHEET = "to-transcribe.csv"
UNFINISHED = "unfinished.json"  # there from the first line until the reports are written, and after a time limit
_VERSION = 2


class Journal:
    """An older report stays until the first line comes, so that a model that fails to load costs nothing."""

    def __init__(self, out: Path, inputs: dict[str, str], overwrite: bool) -> None:
        """`inputs` has a digest of each thing that the results depend on, under a name that a user would know."""
        self._out, self._inputs = out, inputs
        self._file: IO[str] | None = None
        self.lines: list[Line] = []
        self.executions: dict[str, dict[str, Any]] = {}  # by variant
        self.peaks: dict[str, int] = {}  # by row
        self.leg: dict[str, Any] | None = None  # of a run that stops once it is decided: the one that is under way
        self.screening: tuple[Trial, ...] = ()
        self.budget = 0.0  # that screening chose for; a resumed run keeps its rows, whatever its own
        state = read_json(out / UNFINISHED) if (out / UNFINISHED).is_file() else {}
        if not (state and (out / JOURNAL).is_file() and (out / JOURNAL).stat().st_size):
            return
        changed = [name for name, digest in inputs.items() if state.get("inputs", {}).get(name) != digest]
        if state.get("format_version") != _VERSION:
            changed = ["whisperq"]
        if changed and not overwrite:
            raise InputError(
                f"{out} holds an unfinished run, and these have changed since: {', '.join(changed)}. "
                "Restore them to resume it, pass --overwrite to start again, or choose another --out."
            )
        if changed:
            log.warning("Starting again, since these have changed since the unfinished run: %s.", ", ".join(changed))
        else:
            self.lines, self.executions, self.peaks = _read(out / JOURNAL), state["executions"], state["peaks"]
            self.leg, self.screening = state["leg"], tuple(Trial(**each) for each in state["screening"])
            self.budget = state["budget"]
            log.info("Resuming: %s results are kept from the interrupted run.", f"{len(self.lines):,}")

    def keep(self, wanted: Callable[[Line], bool]) -> None:
        """Before a leg of the work. The file, and `leg`, are written again with its first line."""
        self.lines = list(filter(wanted, self.lines))
        if self._file:
            self._file.close()
            self._file = None

    def add(self, lines: Sequence[Line], variant: str, execution: dict[str, Any], peak: int | None) -> None:
        """The lines of one call. Loads come lightest first, so each row has its own `peak` of memory."""
        news = self._file is None or variant not in self.executions
        self.executions[variant] = execution
        if peak and peak > self.peaks.get(lines[0].variant, 0):
            self.peaks[lines[0].variant], news = peak, True
        if self._file is None:
            for name in (*VIEWS, REPORT):
                (self._out / name).unlink(missing_ok=True)
            write_text(self._out / JOURNAL, map(_written, self.lines))
            self._file = (self._out / JOURNAL).open("a", encoding="utf-8", errors="backslashreplace")
        if news:
            state = {
                "inputs": self._inputs,
                "executions": self.executions,
                "peaks": self.peaks,
                "leg": self.leg,
                "budget": self.budget,
                "screening": list(map(asdict, self.screening)),
            }
            write_json(self._out / UNFINISHED, {"format_version": _VERSION, **state})
        for line in lines:
            self._file.write(_written(line))
            self.lines.append(line)
        self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure and (self._out / UNFINISHED).is_file() and self.lines:
            log.info("What was finished is kept in %s. The same command goes on from there.", self._out)
        if self._file:
            self._file.close()


def results_kept(out: Path) -> int:
    """By an unfinished run in that folder."""
    return len(_read(out / JOURNAL)) if (out / UNFINISHED).is_file() and (out / JOURNAL).is_file() else 0


def _written(line: Line) -> str:
    return json.dumps(asdict(line), ensure_ascii=False) + "\n"


def _read(path: Path) -> list[Line]:
    """A line that was cut short is left out, and so is done again."""
    adapter, lines = TypeAdapter(Line), {}
    with path.open("rb") as file:
        for text in file:
            try:
                line = adapter.validate_python(json.loads(text))
            except ValueError:
                continue
            lines[line.variant, line.clip] = line
    return list(lines.values())
