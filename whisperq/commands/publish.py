"""The `publish` job."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub.utils import validate_repo_id

from whisperq.audio.containers import check_not_media
from whisperq.checkpoint import RECORD, Checkpoint, Record, open_checkpoint
from whisperq.checkpoint.integrity import check_intact
from whisperq.checkpoint.locate import full_name
from whisperq.checkpoint.record import EVALUATION
from whisperq.errors import InputError
from whisperq.evaluation.journal import REPORT
from whisperq.options import PathLike, PublishOptions, takes_keywords
from whisperq.reporting.folder import read_reports
from whisperq.reporting.model_card import render_card
from whisperq.reporting.privacy import check_nothing_private, public_files, public_model, public_provenance
from whisperq.reporting.public import public_report, was_prompted
from whisperq.reporting.report import Report
from whisperq.reporting.upload import upload
from whisperq.scoring.slices import LANGUAGE
from whisperq.system.files import check_output_file, is_signed, write_text
from whisperq.system.progress import log

CARD = "README.md"


@dataclass(frozen=True)
class Published:
    repo_id: str
    files: dict[str, int]  # name -> bytes
    card: str
    card_path: Path | None
    url: str | None  # of the commit or the pull request; None for a dry run


@takes_keywords
def publish(checkpoint: PathLike, repo_id: str, *, options: PublishOptions) -> Published:
    """Uploads the folder's own files and a generated card, in one commit. Running it again is safe.

    A `best` folder brings its own results. Its prompt, terms and slice values are left out.
    The token is huggingface_hub's: HF_TOKEN, or the one that `hf auth login` saved.
    """
    options = replace(options, base_model=options.base_model and full_name(options.base_model))
    _check_names(repo_id, options)
    private = _open_ours(Path(checkpoint).expanduser())
    model = public_model(private)
    provenance = public_provenance(model.provenance, options.base_model, options.license)
    own_report = model.folder / EVALUATION if EVALUATION in private.record.files else None
    report = own_report if options.report is None else Path(options.report)
    runs = read_reports(report) if report else None
    evaluation = runs and public_report(runs, model, options.dataset_name)
    card = render_card(model, provenance, evaluation, repo_id, options.revision)
    files = public_files(model, provenance) | {CARD: card.encode()}
    check_nothing_private(files)

    own_card = model.folder / CARD
    card_path = Path(options.out) if options.out else own_card if options.dry_run else None
    if card_path:
        inputs = [model.folder / name for name in private.record.files]
        check_output_file(card_path, options.overwrite or is_signed(card_path), inputs)
        check_not_media(card_path)
        write_text(card_path, card)
    elif own_card.exists() and not is_signed(own_card):
        log.warning("%s is not uploaded: the card is generated. Edit it on the Hub afterwards.", own_card)
    _warn_of_gaps(model, provenance, evaluated=evaluation is not None)
    _say_what_stays(private, runs or ())

    title = f"Add {model.scheme} weights {model.digest[:8]}" + f" for {model.export_target}" * bool(model.export_target)
    url = None if options.dry_run else upload(files, title, repo_id, options)
    sizes = {name: len(own) if isinstance(own, bytes) else own.stat().st_size for name, own in sorted(files.items())}
    return Published(repo_id, sizes, card, card_path, url)


def _check_names(repo_id: str, options: PublishOptions) -> None:
    base_model, revision, license = options.base_model, options.revision, options.license
    for flag, name in (("REPO_ID", repo_id), ("--base-model", base_model)):
        if name is not None:
            try:
                validate_repo_id(name if "/" in name else "")
            except ValueError:
                raise InputError(f"{flag} '{name}' is not a Hub id. Write it as OWNER/NAME.") from None
    if revision is not None and not re.fullmatch(r"\w[\w./-]*", revision):
        raise InputError(f"--revision '{revision}' is not a branch name. Use letters, digits and . / - _")
    if license is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", license):
        raise InputError(f"--license '{license}' is not one of the Hub's ids, such as apache-2.0 or mit.")


def _open_ours(folder: Path) -> Checkpoint:
    if not (folder / RECORD).is_file():
        inside = sorted(path.parent.name for path in folder.glob(f"*/{RECORD}"))
        hint = (
            f"Name a checkpoint inside it: {', '.join(inside)}" if inside else "Give a folder from quantize or export"
        )
        raise InputError(f"{folder} has no {RECORD}, so there is no record to write a card from. {hint}.")
    check_intact(model := open_checkpoint(folder))
    return model


def _say_what_stays(model: Checkpoint, runs: Sequence[Report]) -> None:
    stored, rows = model.record.stored, [row for run in runs for row in run.variants]
    private = {
        "the prompt": stored.prompt or any(map(was_prompted, runs)),
        "the terms": any(row.terms for row in rows),
        "the slices' values": any(part.by != LANGUAGE for row in rows for part in row.slices),
    }
    if names := [name for name, is_there in private.items() if is_there]:
        effect = " Without the prompt, the published model's text may differ." * bool(private["the prompt"])
        log.warning("Left out, as possibly private: %s.%s", ", ".join(names), effect)
    for name in (name for name, value in stored.techniques.items() if isinstance(value, str)):
        log.warning("The %s is left out, since it is another model. The text is the same, and the speed is not.", name)


def _warn_of_gaps(model: Checkpoint, provenance: Record, evaluated: bool) -> None:
    if not provenance.base_model:
        log.warning(
            "The card names no base model, since it was a local folder. If it is on the Hub, pass --base-model."
        )
    if not (provenance.base_card or {}).get("license"):
        log.warning("The base model's licence is not on record, so the card has none. Pass --license.")
    if not evaluated:
        nearby = model.folder.parent if (model.folder.parent / REPORT).is_file() else "DIR"
        log.warning("The card says that nothing was measured. To give it results, pass --report %s.", nearby)
