"""Choosing each model's settings, and the order in which they are tested, before any clip is scored.

Divergence is measured on audio that is no part of the proof. Time is measured on the evaluation's own, since it
depends on their lengths, and says nothing of their errors.
"""

import random
import time
from collections.abc import Container, Sequence
from dataclasses import replace

from whisperq.audio.waveform import WINDOW_SAMPLES
from whisperq.data.clip import Clip
from whisperq.data.sampling import clips_across_speakers
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.decoding.techniques import LOSSY, THINNING
from whisperq.evaluation.loads import Workload
from whisperq.evaluation.results import Trial
from whisperq.runtimes import Variant, open_model, runtime_of
from whisperq.scoring.verdict import FASTER
from whisperq.system.progress import progress

CLIPS, TIMED_CLIPS = 12, 4
MILLINATS_A_POINT = 20  # of WER, roughly
_PROVABLE = 0.5  # of the budget; the rest is for the proof's margin
_WORTH_IT = 1.1  # in speed, for settings that diverge more
# A tenth of the clips, within these bounds. A few hundred tokens tell recipes apart better than thousands of words.
_FEWEST, _MOST = 8, 16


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
            model, bare = open_model(variant), variant.with_only(THINNING)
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
        kept, *others = sorted(own, key=lambda each: (len(each.settings), found[each.name].kl_millinats))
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
            needed |= {str(variant.baseline), str(variant.unpruned), variant.with_only(LOSSY).name} & named.keys()
    return [replace(each, place=places.get(each.name)) for each in variants if each.name in needed or each.current]


def measure_divergence(
    variants: Sequence[Variant], clips: Sequence[Clip], seed: int, waiting: Container[str]
) -> dict[tuple[str, str], Divergence]:
    """(variant, clip id) -> divergence from the first variant, on a sample of the clips that is still `waiting`."""
    teacher, *others = (variant for variant in variants if not variant.current)
    tokens = token_ids(teacher)
    bare = {variant.name: variant.with_only(THINNING) for variant in variants}
    lossy = [variant for variant in others if "draft" not in variant.settings]
    lossy = [variant for variant in lossy if bare[variant.name].name != teacher.name]
    students = [variant for variant in lossy if tokens and token_ids(variant) == tokens]
    spoken = [clip for clip in clips if not clip.silent]
    sample = random.Random(seed).sample(spoken, min(max(_FEWEST, len(spoken) // 10), _MOST, len(spoken)))
    sample = [clip for clip in sample if clip.id in waiting]
    if not (students and sample):
        return {}

    found = {}
    transcripts: dict[str, ForcedTranscript] = {}
    with progress("Comparing token probabilities", (1 + len(students)) * len(sample)) as advance:
        for variant in (teacher, *students):
            model = open_model(bare[variant.name])
            for clip in sample:
                if variant is teacher:
                    transcripts[clip.id] = ForcedTranscript.of(model, clip.audio(), clip.language)
                else:
                    found[variant.name, clip.id] = transcripts[clip.id].divergence(model)
                advance(1)
            del model  # before the next one loads
    return found


def token_ids(variant: Variant) -> tuple[int, ...] | None:
    """What has to be equal for two models' logits to be compared. None where the runtime shows no logits.

    A GPU is left alone: a model opened in this process would keep memory that the timed workers need.
    """
    if not (runtime_of(variant).steps and variant.device == "cpu"):
        return None
    model, vocabulary = variant.checkpoint, variant.checkpoint.vocabulary
    return model.shape.vocabulary, model.shape.text_positions, vocabulary.start, vocabulary.no_timestamps
