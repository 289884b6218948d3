"""How far each variant's next-token distributions are from the baseline's. Nothing here is timed."""

import random
from collections.abc import Container, Sequence
from dataclasses import replace

from whisperq.data.clip import Clip
from whisperq.decoding.teacher_forcing import Divergence, ForcedTranscript
from whisperq.runtimes import Variant, open_model, runtime_of
from whisperq.system.progress import progress

# A tenth of the clips, within these bounds. A few hundred tokens tell recipes apart better than thousands of words.
_FEWEST, _MOST = 8, 16


def measure_divergence(
    variants: Sequence[Variant], clips: Sequence[Clip], seed: int, waiting: Container[str]
) -> dict[tuple[str, str], Divergence]:
    """(variant, clip id) -> divergence from the first variant, on a sample of the clips that is still `waiting`."""
    teacher, *others = (variant for variant in variants if not variant.current)
    tokens = token_ids(teacher)
    bare = {variant.name: without_choosers(variant) for variant in variants}
    lossy = [variant for variant in others if all(technique.lossy for technique in variant.techniques)]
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


def without_choosers(variant: Variant) -> Variant:
    """Beams and drafts choose among the tokens, and voice detection among the audio. They change no probability."""
    return replace(variant, techniques=tuple(each for each in variant.techniques if each.lossy and not each.on_top))


def token_ids(variant: Variant) -> tuple[int, ...] | None:
    """What has to be equal for two models' logits to be compared. None where the runtime shows no logits.

    A GPU is left alone: a model opened in this process would keep memory that the timed workers need.
    """
    if not (runtime_of(variant).steps and variant.device == "cpu"):
        return None
    model, vocabulary = variant.checkpoint, variant.checkpoint.vocabulary
    return model.shape.vocabulary, model.shape.text_positions, vocabulary.start, vocabulary.no_timestamps
