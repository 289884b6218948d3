"""`--fold K`: the encoder computes one in K frames of the padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from whisperq.decoding import DEFAULT_FOLD, GreedyEngine, lay_out
from whisperq.decoding.sinks import sinks_of
from whisperq.errors import check_not_negative
from whisperq.options import option
from whisperq.runtimes import Variant
from whisperq.scoring.rows import Line, Row
from whisperq.techniques.base import ReportedTechnique


@dataclass(frozen=True)
class Fold(ReportedTechnique):
    name = "fold"
    noun = "folding"
    lacking = "cannot fold the padding"
    on_a_card = "padding folded by {}"
    lossy = True

    fold: int | None = option(None, "K", "Keep one in K frames of the padding. 0 is off.  [default in compare: 16]")

    def __post_init__(self) -> None:
        check_not_negative(fold=self.fold)

    @property
    def setting(self) -> int | None:
        return self.fold if self.fold and self.fold > 1 else None

    def suggested(self) -> Self:
        return replace(self, fold=DEFAULT_FOLD) if self.fold is None else self

    def prepare(self, variant: Variant) -> None:
        sinks_of(variant.checkpoint)

    def apply(self, engine: GreedyEngine, variant: Variant) -> GreedyEngine:
        if self.setting:
            engine.thinning = replace(engine.thinning, fold=self.fold, sinks=sinks_of(variant.checkpoint))
        return engine

    def encoder_frames(self, samples: int) -> int:
        return len(lay_out(samples, self.fold).positions)

    @staticmethod
    def measure(row: Row, lines: Mapping[str, Sequence[Line]], seed: int) -> dict[str, Any]:
        return {"unfolded_again": sum(line.unfolded_windows > 0 for line in lines[row.name])}

    @staticmethod
    def remarks(row: Row) -> str:
        count, how = row.unfolded_again, "folded and merged," if "merge" in row.techniques else "folded"
        return f"{count} clip(s) went wrong {how} and were decoded again; that time is counted." if count else ""
