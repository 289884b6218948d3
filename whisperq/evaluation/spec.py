"""What `compare` and `evaluate` share: all that is asked of an evaluation, checked before the long work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.data.clip import Clip, ClipSet
from whisperq.data.conditions import Condition, parse_conditions
from whisperq.data.languages import language_code
from whisperq.errors import InputError
from whisperq.evaluation.current import check_runs, place_current
from whisperq.evaluation.loads import Load, Workload
from whisperq.evaluation.ray.cluster import Cluster
from whisperq.options import Budget, DecisionOptions, PathLike, Placement, TrafficOptions
from whisperq.runtimes import Variant
from whisperq.scoring.terms import Terms, read_terms
from whisperq.system.progress import log

_FOR_THE_REPORT = 0.02, 5  # of a time limit: this share, and so many seconds


@dataclass(frozen=True)
class Traffic:
    """The options of that name, with their files read."""

    conditions: Sequence[Condition] = ()
    terms: Terms | None = None
    prompt: str | None = None
    languages: Sequence[str] = ()

    @classmethod
    def read(cls, options: TrafficOptions, encoding: str | None) -> "Traffic":
        terms = None if options.terms is None else Terms(read_terms(options.terms, encoding))
        languages = tuple(dict.fromkeys(map(language_code, options.languages or ())))
        return cls(parse_conditions(options.condition or ()), terms, options.prompt or None, languages)

    def on(self, clips: ClipSet, loads: Sequence[Load], seed: int) -> Workload:
        return Workload(clips, loads, seed, self.conditions, self.prompt, self.terms, self.languages)


@dataclass(frozen=True, kw_only=True)
class EvaluationSpec:
    out: Path
    budget: Budget
    overwrite: bool = False
    price_per_hour: float | None = None
    decision: DecisionOptions = field(default_factory=DecisionOptions)
    current: Variant | None = None
    cluster: Cluster | None = None
    sheet_of: tuple[PathLike, str | None] | None = None  # --data and --encoding, for the sheet to transcribe
    dropped: dict[str, str] = field(default_factory=dict)  # recipe -> how its checkpoint was broken
    apart: Sequence[Clip] = ()  # from the evaluation, to screen on; with none, every row is tested
    started: float = field(default_factory=time.monotonic)

    @property
    def deadline(self) -> float:
        share, seconds = _FOR_THE_REPORT
        return self.started + 60 * (1 - share) * (self.decision.time_limit or inf) - seconds

    def stopping(self, by_default: bool) -> "EvaluationSpec":
        asked = self.decision
        decision = replace(asked, until_decided=by_default if asked.until_decided is None else asked.until_decided)
        if (asked.time_limit or asked.settle_all) and not decision.until_decided:
            flag = "--time-limit" if asked.time_limit else "--settle-all"
            raise InputError(f"{flag} is for a run with --until-decided. Add that, or drop {flag}.")
        return replace(self, decision=decision)

    def with_current(
        self, placement: Placement, base_model: PathLike | None, loads: Sequence[Load], prompt: str | None
    ) -> "EvaluationSpec":
        """Runs it once, so that one that cannot run is refused now."""
        if self.decision.current is None:
            return self
        current = place_current(self.decision.current, placement, base_model, loads[-1].batch_size)
        if (loads[-1].concurrency or 1) > 1 and not current.served:
            raise InputError(
                "--concurrency is for comparing servers. Give --current as a URL too, or drop one of them."
            )
        if loads[-1].batch_size > 1 and current.served:
            log.warning("--current is a server, so it gets the clips of each batch one after another.")
        check_runs(current, prompt)
        return replace(self, current=current)


def check_workload(models: Sequence[Variant], workload: Workload) -> None:
    """The first model is the baseline."""
    clips = workload.data
    for model in models:
        if not model.opaque:
            check_languages(model.checkpoint, clips)
            for language in workload.languages:
                model.checkpoint.vocabulary.language(language)
            model.checkpoint.vocabulary.prompt(workload.prompt, most=model.checkpoint.shape.text_positions // 2)
    if models[0].served and not all(clip.language for clip in clips.clips):
        raise InputError("A server does not say which language it heard, and scoring needs it. Pass --language.")
    if (most := workload.loads[-1].concurrency or 1) > len(clips.clips):
        raise InputError(f"{len(clips.clips)} clips cannot keep {most} requests in flight. Lower --concurrency.")


def check_languages(checkpoint: Checkpoint, clips: ClipSet) -> None:
    for language, clip in {clip.language: clip for clip in reversed(clips.clips)}.items():
        try:
            checkpoint.vocabulary.language(language)
        except InputError as error:
            raise InputError(f"{checkpoint.name} cannot take {clip.id}. {error}") from error


def without_calibration_audio(clips: ClipSet, variants: Sequence[Variant]) -> ClipSet:
    """A model looks better than it is on the audio that it was calibrated on."""
    heard: set[str] = set()
    for variant in (each for each in variants if not each.opaque):
        heard.update(variant.checkpoint.record.head_recordings or ())
        heard.update(calibration.recordings or () if (calibration := variant.checkpoint.provenance.calibration) else ())
    kept = tuple(clip for clip in clips.clips if clip.recording.digest not in heard)
    if not kept:
        raise InputError(
            f"A model was calibrated on all of {clips.source}, which flatters it. Give other audio as --data."
        )
    if not (count := len(clips.clips) - len(kept)):
        return clips
    log.info(note := f"{count:,} clip(s) are left out, since a model was calibrated on them.")
    return replace(clips, clips=kept, notes=(*clips.notes, note))
