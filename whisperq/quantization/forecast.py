"""What `compare` says before the long work: its rows, whether its audio can settle them, and how long it will take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf

from whisperq.audio.waveform import WINDOW_SAMPLES, WINDOW_SECONDS
from whisperq.checkpoint import Shape
from whisperq.data.clip import Clip
from whisperq.decoding import Transcript
from whisperq.evaluation.journal import results_kept
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.spec import EvaluationSpec
from whisperq.quantization.recipes import Recipe
from whisperq.reporting.answer import duration
from whisperq.runtimes import Variant, open_model, runtime_of
from whisperq.scoring.proof import least_growth, stretches_in
from whisperq.scoring.rows import Scoring
from whisperq.scoring.verdict import default_budget

PROBED, _PROBING_S = 3, 6  # clips, unless they take longer
# Fitted to whisper-base on two cores. Work on the model is counted in passes of its float encoder.
_PASSES_A_SAMPLE, _PASSES_A_VARIED_SAMPLE, _PASSES_A_RECIPE, _PASSES_TO_SCREEN = 2.2, 5.5, 60, 70
_PASSES_TO_PRUNE, _DEEP = 25, 12
_LIKELY = 1.5  # times the least audio that could give a proof
_A_ROW = 0.3  # of float's time
_CURRENT = 2.5  # faster-whisper with its default beams, in the same unit
_STARTING_S = 12  # for each row's processes
_WORDS_A_SECOND = 2.5
_FULL = 0.8  # of a window, beyond which there is too little padding to fold


@dataclass(frozen=True)
class Probe:
    """Plain float on a few clips."""

    language: str | None  # the commonest
    encoder_s: float  # a window
    decoder_s: float  # for each second of audio

    @classmethod
    def of(cls, variant: Variant, clips: Sequence[Clip]) -> "Probe":
        """Another runtime may take minutes to start, so there only the clips' own languages are known."""
        if not (clips and runtime_of(variant).steps and variant.device == "cpu"):
            return cls(next((clip.language for clip in clips), None), 0, 0)
        model, heard = open_model(variant.with_only(())), list[Transcript]()
        for clip in (clips[0], *clips):  # the first warms up, unless one window is long enough to measure by
            if sum(each.elapsed_s for each in heard) < _PROBING_S:
                heard.append(model.transcribe(clip.audio()[:WINDOW_SAMPLES], clip.language))
        heard = heard[1:] or heard
        spent, encoder = sum(each.elapsed_s for each in heard), sum(each.stages_s.get("encoder", 0) for each in heard)
        [(language, _)] = Counter(each.language for each in heard).most_common(1)
        count, seconds = sum(each.windows for each in heard), sum(each.duration_s for each in heard)
        return cls(language, encoder / max(count, 1), (spent - encoder) / seconds)

    def seconds_for(self, clips: Sequence[Clip]) -> float:
        windows = sum(ceil(clip.seconds / WINDOW_SECONDS) for clip in clips)
        return windows * self.encoder_s + sum(clip.seconds for clip in clips) * self.decoder_s


@dataclass(frozen=True)
class Forecast:
    text: str
    seconds: float

    @classmethod
    def of(
        cls,
        probe: Probe,
        names: Sequence[str],
        missing: Sequence[Recipe],
        samples: int | None,
        workload: Workload,
        spec: EvaluationSpec,
    ) -> "Forecast":
        """`names` are those of all the recipes, of which the `missing` have to be built."""
        clips = workload.data.clips
        kept = 0 if spec.overwrite else results_kept(spec.out)
        passes = _PASSES_TO_SCREEN * (not kept) + sum(
            _PASSES_A_RECIPE
            + _PASSES_TO_PRUNE * plan.pruned
            + (samples or plan.samples) * (_PASSES_A_VARIED_SAMPLE if plan.varied else _PASSES_A_SAMPLE)
            for plan in missing
        )
        labelled = any(clip.text is not None for clip in clips)
        given = spec.budget.max_wer_increase if labelled else spec.budget.max_disagreement or Scoring.max_disagreement
        needed = share_needed(clips, default_budget(None) if given is None else given)
        minutes = workload.data.seconds / 60
        rows = 1 + _A_ROW * len(names) + _CURRENT * bool(spec.current)
        times = len(workload.loads) * (1 + len(workload.conditions))
        done = kept / (len(clips) * times * (1 + len(names) + bool(spec.current)))
        share = min(1, _LIKELY * needed) if spec.decision.until_decided else 1
        scoring = probe.seconds_for(clips) * rows * times * max(0, share - done)
        total = passes * probe.encoder_s + scoring + _STARTING_S * (2 + len(names))
        if (limit := 60 * (spec.decision.time_limit or inf)) < total:  # it never cuts quantizing short
            total = max(limit, total - scoring)
        enough = "which can prove the budget"
        if needed > 1:
            enough = f"too little to prove the budget: that takes about {duration(minutes * (needed - 1))} more"
        text = (
            f"Plan: {', '.join(['float', *names, *['current'] * bool(spec.current)])}, "
            f"on {duration(minutes)} of audio, {enough}."
        )
        if total > _STARTING_S * (2 + len(names)):
            text += f" It should take about {max(1, round(total / 60)):,} min{', and the search' * ('auto' in names)}."
        return cls(text, total)


def may_spare_much(shape: Shape) -> bool:
    """A guess for the plan alone, since pruning is measured only after the plan is printed."""
    return shape.encoder_layers >= _DEEP


def windows_are_full(clips: Sequence[Clip]) -> bool:
    windows = sum(ceil(clip.seconds / WINDOW_SECONDS) for clip in clips)
    return sum(clip.seconds for clip in clips) > _FULL * WINDOW_SECONDS * windows


def share_needed(clips: Sequence[Clip], budget: float) -> float:
    """Of this audio, for the soonest proof of a row that writes what float does. Above 1, there is too little."""
    words = sum(
        len(clip.text.split()) if clip.text and " " in clip.text else _WORDS_A_SECOND * clip.seconds for clip in clips
    )
    return least_growth(sum(stretches_in(clip.seconds) for clip in clips), words, budget)
