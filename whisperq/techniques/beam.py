"""`--beam-size N`: the decoder keeps the N likeliest texts as it writes, and not only one."""

from dataclasses import dataclass
from typing import Self

from whisperq.decoding import GreedyEngine
from whisperq.decoding.beam import MOST_BEAMS, BeamEngine
from whisperq.errors import InputError
from whisperq.options import option
from whisperq.runtimes import Variant
from whisperq.techniques.base import ReportedTechnique
from whisperq.techniques.draft import Draft


@dataclass(frozen=True)
class Beam(ReportedTechnique):
    name = "beam_size"
    off = 1
    noun = "beam search"
    lacking = "has no beam search"
    on_a_card = "searched with {} beams"
    lossy = True
    on_top = True

    beam_size: int | None = option(None, "N", "Search with N beams. 1 is greedy.  [default: 1]")

    def __post_init__(self) -> None:
        if (size := self.beam_size) is not None and (size not in range(1, MOST_BEAMS + 1) or type(size) is bool):
            raise InputError(f"--beam-size must be a whole number from 1 to {MOST_BEAMS}, not {size!r}. 1 is greedy.")
        object.__setattr__(self, "beam_size", None if size is None else int(size))

    @property
    def setting(self) -> int | None:
        return self.beam_size if self.beam_size and self.beam_size > 1 else None

    def placed(self, variant: Variant) -> Self:
        if variant.settings.get(Draft.name):
            raise InputError(
                "A draft proposes one text, so it cannot serve a beam search. Drop --draft or --beam-size."
            )
        return self

    def apply(self, engine: GreedyEngine, variant: Variant) -> GreedyEngine:
        self.placed(variant)
        return BeamEngine(engine, self.setting) if self.setting else engine
