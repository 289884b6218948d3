"""The table of techniques."""

from typing import Annotated

from whisperq.runtimes import Technique
from whisperq.scoring.rows import Row
from whisperq.techniques.base import ReportedTechnique
from whisperq.techniques.beam import Beam
from whisperq.techniques.draft import Draft
from whisperq.techniques.fold import Fold
from whisperq.techniques.merge import Merge
from whisperq.techniques.vad import Vad

# In the order in which they are applied, named in a row, and credited with a gain
TECHNIQUES: tuple[type[ReportedTechnique], ...] = (
    Fold,
    Merge,
    Draft,
    Beam,
    Vad,
)
Techniques = Annotated[tuple[Technique, ...], TECHNIQUES]  # as a job's parameter, it stands for all their options


def techniques_of(row: Row) -> list[type[ReportedTechnique]]:
    return [technique for technique in TECHNIQUES if technique.name in row.techniques]
