"""Turning workers' replies into lines, and knowing what is still to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.data.clip import Clip
from whisperq.decoding.forcing import Divergence
from whisperq.decoding.transcript import Drafting
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.loads import Load
from whisperq.evaluation.report import Line, Subject
from whisperq.evaluation.variants import Variant
from whisperq.runtimes.wire import Message

_UNTIMED = dict.fromkeys(("latency_ms", "busy_ms", "stages_ms"))


@dataclass(frozen=True)
class Call:
    """What one variant does before the next has its turn."""

    load: Load
    round: int
    number: int
    clips: Sequence[Clip]

    @property
    def request(self) -> Message:
        languages = [clip.language for clip in self.clips]
        return {"languages": languages, "batch_size": self.load.batch_size, "concurrency": self.load.concurrency}

    def keys(self, variant: Variant) -> list[tuple[str, str]]:
        return [(variant.name + self.load.suffix, clip.id) for clip in self.clips]


class Ledger:
    def __init__(
        self,
        journal: Journal,
        divergences: dict[tuple[str, str], Divergence],
        keeps_choices: bool,
        advance: Callable[[float], None],
    ) -> None:
        self._journal, self._divergences, self._keeps_choices, self._advance = (
            journal,
            divergences,
            keeps_choices,
            advance,
        )

    def execution(self, variant: Variant) -> Message | None:
        return self._journal.executions.get(variant.name)

    def note(self, variant: Variant, execution: Message, call: Call, reply: Message, timed: bool) -> None:
        name, peaks = variant.name + call.load.suffix, {}
        if timed and reply["peak_memory_bytes"]:  # loads come lightest first, so each row has its own peak
            peaks[name] = max(self._journal.peaks.get(name, 0), reply["peak_memory_bytes"])
        results = (result | ({} if timed else _UNTIMED) for result in reply["clips"])
        lines = [self._line(variant, call, place, result) for place, result in enumerate(results)]
        self._journal.add(lines, {variant.name: execution}, peaks)
        self._advance(len(lines))

    def _line(self, variant: Variant, call: Call, place: int, result: dict[str, Any]) -> Line:
        clip = call.clips[place]
        forced = self._divergences.get((variant.name, clip.id))
        drafting, choices = result.pop("drafting", None), result.pop("choices", ())
        return Line(
            **result,
            drafting=drafting and Drafting(**drafting | {"near_ties": tuple(drafting["near_ties"])}),
            choices=tuple(choices) if self._keeps_choices else None,
            variant=variant.name + call.load.suffix,
            clip=clip.id,
            speaker=clip.speaker,
            recording=clip.recording.digest,
            seconds=clip.seconds,
            silent=clip.silent,
            given_language=clip.language,
            reference=clip.text,
            forced_tokens=forced.tokens if forced else None,
            kl_nats=forced.nats if forced else None,
            agreeing_tokens=forced.agreeing if forced else None,
            round=call.round,
            call=1_000_000 * place + call.number if call.load.concurrency else call.number,  # a request is a call
        )

    def subject(self, variant: Variant, plain: Variant, load: Load) -> Subject:
        model, settings, execution = variant.model, variant.settings, self._journal.executions[variant.name]
        execution = dict(execution, deviations=tuple(execution["deviations"]))
        checkpoint = model if isinstance(model, Checkpoint) else None
        return Subject(
            **execution,
            name=variant.name + load.suffix,
            model=model.name,
            baseline=variant.baseline and variant.baseline + load.suffix,
            plain=plain.name + load.suffix,
            candidate=variant.candidate,
            fold=settings.fold,
            draft=settings.draft_name,
            draft_fold=settings.draft_fold,
            draft_size_bytes=open_checkpoint(settings.draft).size_bytes if settings.draft else None,
            undrafted=variant.undrafted and variant.undrafted + load.suffix,
            batch_size=load.batch_size,
            concurrency=None if checkpoint else load.concurrency,
            weights_digest=model.digest,
            size_bytes=variant.size_bytes,
            float16_bytes=checkpoint.float16_bytes if checkpoint else None,
            peak_memory_bytes=self._journal.peaks.get(variant.name + load.suffix),
        )
