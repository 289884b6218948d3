"""`--merge PERCENT`: the encoder joins the most alike neighbouring frames of the speech."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from whisperq.decoding import GreedyEngine
from whisperq.decoding.merging import DEFAULT_MERGE, MOST_MERGE, SCHEDULE
from whisperq.errors import InputError
from whisperq.options import option
from whisperq.runtimes import Variant
from whisperq.scoring.rows import Line, Row
from whisperq.techniques.base import ReportedTechnique
from whisperq.techniques.fold import Fold


@dataclass(frozen=True)
class Merge(ReportedTechnique):
    name = "merge"
    noun = "merging"
    lacking = "cannot merge frames"
    on_a_card = "{}% of the frames merged"
    lossy = True
    suggested_with = Fold.name

    merge: int | None = option(
        None,
        "PERCENT",
        f"Merge away this share of the speech frames, up to {MOST_MERGE}. 0 is off.  [default in compare: 50]",
    )

    def __post_init__(self) -> None:
        if self.merge is not None and not (self.merge in range(MOST_MERGE + 1) and type(self.merge) is not bool):
            raise InputError(f"--merge must be a whole percentage from 0 to {MOST_MERGE}, not {self.merge!r}.")
        object.__setattr__(self, "merge", None if self.merge is None else int(self.merge))

    def suggested(self) -> Self:
        return replace(self, merge=DEFAULT_MERGE) if self.merge is None else self

    def apply(self, engine: GreedyEngine, variant: Variant) -> GreedyEngine:
        own = (pruning := variant.checkpoint.provenance.pruning) and pruning.merging
        engine.thinning = replace(engine.thinning, merge=self.merge or None, schedule=tuple(own or SCHEDULE))
        return engine

    @staticmethod
    def measure(row: Row, lines: Mapping[str, Sequence[Line]], seed: int) -> dict[str, Any]:
        return Fold.measure(row, lines, seed)

    @staticmethod
    def remarks(row: Row) -> str:
        count = 0 if Fold.name in row.techniques else row.unfolded_again  # or folding's remark says it
        return f"{count} clip(s) went wrong merged and were decoded again; that time is counted." if count else ""
