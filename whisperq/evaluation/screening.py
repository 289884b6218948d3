"""Choosing each model's settings, and the order in which they are tested, before any clip is scored.

Divergence is measured on audio that is no part of the proof. Time is measured on the evaluation's own, since it
depends on their lengths, and says nothing of their errors.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.data.clip import Clip
from whisperq.data.sampling import clips_across_speakers
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.evaluation.divergence import token_ids, without_choosers
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.report import Trial
from whisperq.runtimes import Variant, open_model
from whisperq.scoring.verdict import FASTER
from whisperq.system.progress import progress

CLIPS, TIMED_CLIPS = 12, 4
MILLINATS_A_POINT = 20  # of WER, roughly
_PROVABLE = 0.5  # of the budget; the rest is for the proof's margin
_WORTH_IT = 1.1  # in speed, for settings that diverge more


def can_screen(variants: Sequence[Variant]) -> bool:
    kinds = {token_ids(variant) for variant in variants if not variant.current}
    return len(kinds) == 1 and None not in kinds


def screen(variants: Sequence[Variant], apart: Sequence[Clip], workload: Workload) -> tuple[Trial, ...]:
    """The first variant is plain float."""
    tried, plain = [variant for variant in variants if not variant.current], variants[0]
    heard = clips_across_speakers([clip for clip in workload.data.clips if not clip.silent], workload.seed)
    timed = [(clip.audio()[:WINDOW_SAMPLES], clip.language) for clip in heard[:TIMED_CLIPS] or apart[:1]]
    trials, forced, divergences = [], list[ForcedTranscript](), dict[str, Divergence]()
    with progress("Trying the settings", len(tried)) as advance:
        for variant in tried:
            model, bare = open_model(variant), without_choosers(variant)
            if variant is plain:
                forced = [ForcedTranscript.of(model, clip.audio(), clip.language) for clip in apart[:CLIPS]]
                divergences[plain.name] = Divergence()
            elif bare.name not in divergences:
                student = model if bare.name == variant.name else open_model(bare)
                divergences[bare.name] = sum((each.divergence(student) for each in forced), Divergence())
                del student
            model.transcribe(*timed[0], max_tokens=4)
            started = time.perf_counter()
            for audio, language in timed if variant.timed else ():
                model.transcribe(audio, language, prompt=workload.prompt, languages=workload.languages or None)
            ms = 1000 * (time.perf_counter() - started) / len(timed) if variant.timed else None
            found = divergences[bare.name]
            trials.append(
                Trial(
                    variant.name,
                    found.millinats if found.tokens else 0.0,
                    ms,
                    found.agreement if found.tokens else None,
                    found.tokens,
                )
            )
            del model  # before the next one loads
            advance(1)
    return tuple(trials)


def chosen(variants: Sequence[Variant], trials: Sequence[Trial], budget: float) -> list[Variant]:
    """Each model at its best settings, with its place in the order, and the rows that those are measured against."""
    found, named = {trial.name: trial for trial in trials}, {variant.name: variant for variant in variants}

    def gain(variant: Variant, over: str) -> float:
        return (found[over].ms or 0) / (found[variant.name].ms or float("inf"))

    def best(own: list[Variant]) -> Variant:
        kept, *others = sorted(own, key=lambda each: (len(each.techniques), found[each.name].kl_millinats))
        most = max(_PROVABLE * budget * MILLINATS_A_POINT, _WORTH_IT**2 * found[kept.name].kl_millinats)
        for other in others:
            if found[other.name].kl_millinats <= most and gain(other, kept.name) > _WORTH_IT:
                kept = other
        return kept

    labels = dict.fromkeys(variant.label for variant in variants if variant.candidate)
    tested = [best([each for each in variants if each.label == label]) for label in labels]
    if not any(gain(each, str(each.baseline)) > FASTER for each in tested):  # so float's own settings may be the answer
        in_float = [each for each in variants if each.label == variants[0].label and each.baseline]
        tested += [best(in_float)] if in_float else []
    # The safest comes first, since no row is proven unless all before it are.
    tested.sort(key=lambda each: (not each.timed, found[each.name].kl_millinats))
    places = {variant.name: place for place, variant in enumerate(tested, 1)}
    needed = {variants[0].name, *places}
    for variant in reversed(variants):  # a row comes after those that it is measured against
        if variant.name in needed:
            lossy = replace(variant, techniques=tuple(each for each in variant.techniques if each.lossy))
            needed |= {str(variant.baseline), str(variant.unpruned), lossy.name} & named.keys()
    return [replace(each, place=places.get(each.name)) for each in variants if each.name in needed or each.current]
