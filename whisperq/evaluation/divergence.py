"""How far each variant's next-token distributions are from the baseline's. Nothing here is timed."""

import random
from collections.abc import Container, Sequence

from whisperq.checkpoint import Checkpoint
from whisperq.data.clip import Clip
from whisperq.decoding.forcing import Divergence, Lesson
from whisperq.evaluation.variants import Variant
from whisperq.progress import progress
from whisperq.runtimes import open_model
from whisperq.runtimes.settings import RUNTIMES

# A tenth of the clips, within these bounds. A few hundred tokens tell recipes apart better than thousands of words.
_FEWEST, _MOST = 8, 16


def measure_divergence(
    variants: Sequence[Variant], clips: Sequence[Clip], seed: int, waiting: Container[str]
) -> dict[tuple[str, str], Divergence]:
    """(variant, clip id) -> divergence from the first variant, on a sample of the clips that is still `waiting`."""
    teacher, *others = variants
    tokens = _token_ids(teacher)
    students = [variant for variant in others if tokens and _token_ids(variant) == tokens and not variant.undrafted]
    spoken = [clip for clip in clips if not clip.silent]
    sample = random.Random(seed).sample(spoken, min(max(_FEWEST, len(spoken) // 10), _MOST, len(spoken)))
    sample = [clip for clip in sample if clip.id in waiting]
    if not (students and sample):
        return {}

    found = {}
    lessons: dict[str, Lesson] = {}
    with progress("Comparing token probabilities", (1 + len(students)) * len(sample)) as advance:
        for variant in (teacher, *students):
            assert isinstance(variant.model, Checkpoint)
            model = open_model(variant.model, variant.settings)
            for clip in sample:
                if variant is teacher:
                    lessons[clip.id] = Lesson.of(model, clip.audio(), clip.language)
                else:
                    found[variant.name, clip.id] = lessons[clip.id].divergence(model)
                advance(1)
            del model  # before the next one loads
    return found


def _token_ids(variant: Variant) -> tuple[int, ...] | None:
    """What has to be equal for two models' logits to be compared. None where the runtime shows no logits.

    A GPU is left alone: a model opened in this process would keep memory that the timed workers need.
    """
    model, settings = variant.model, variant.settings
    if not (isinstance(model, Checkpoint) and RUNTIMES[settings.runtime].folds and settings.device == "cpu"):
        return None
    vocabulary = model.vocabulary
    return model.shape.vocabulary, model.shape.text_positions, vocabulary.start, vocabulary.no_timestamps
