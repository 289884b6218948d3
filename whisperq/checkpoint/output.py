"""Writing a checkpoint or an export in place of an earlier one, with nothing of the user's lost."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from whisperq.checkpoint.record import Record
from whisperq.errors import InputError
from whisperq.options import PathLike
from whisperq.system.files import check_writable, hidden_sibling, is_signed
from whisperq.system.staging import hidden_siblings, stage_beside

_REPLACED = "replaced"


def check_output_folder(out: Path, overwrite: bool, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuses, before any work, a folder that `staged_folder` must not replace. Inputs may be names, and not paths."""
    check_writable(out)
    for path in (Path(given).expanduser() for given in inputs if given):
        if path.exists() and path.resolve().is_relative_to(out.resolve()):
            raise InputError(f"--out {out} would replace this job's own input, {path}. Choose another folder.")
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError(f"--out {out} holds the current folder. Name a new folder inside it.")
    if out.exists() and any(out.iterdir()):
        if not Record.read(out).kind:
            raise InputError(f"{out} holds files that whisperq did not write. Choose a new or empty folder.")
        if not overwrite:
            raise InputError(f"{out} already exists. Pass --overwrite to replace it, or choose another folder.")


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """Yields a hidden folder that becomes `out` when the block succeeds. Files that a user added move into it."""
    out = out.resolve()

    def put_in_place(stage: Path) -> None:
        if out.is_dir() and any(out.iterdir()):
            out.rename(hidden_sibling(out, _REPLACED))
        stage.rename(out)
        _finish_replacing(out)

    with stage_beside(out, put_in_place) as stage:
        _finish_replacing(out)
        yield stage


def _finish_replacing(out: Path) -> None:
    """Also mends a replacement that was killed halfway: the old folder comes back, or the user's files move over."""
    for old in hidden_siblings(out, _REPLACED):
        if not out.exists():
            old.rename(out)
            continue
        ours = Record.read(old).files
        for path in list(old.iterdir()):
            if path.name not in ours and not is_signed(path):  # a model card is about the old weights
                place = out / path.name
                while place.exists():
                    place = place.with_name(f"{place.name}.kept")
                path.rename(place)
        shutil.rmtree(old.rename(hidden_sibling(out)))
