"""`--draft MODEL`: a small model proposes tokens, and the target checks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.decoding import Drafting, GreedyEngine
from whisperq.decoding.speculative.engine import SpeculativeEngine
from whisperq.decoding.speculative.pairing import Pairing
from whisperq.errors import InputError, check_not_negative
from whisperq.options import PathLike, Placement, option
from whisperq.runtimes import Variant, find_model, place, runtime_of
from whisperq.scoring.rows import Line, Row, Speculation, aligned
from whisperq.scoring.timing import speedup
from whisperq.scoring.verdict import judge_speed
from whisperq.system.tables import Table, megabytes, number, with_interval
from whisperq.techniques.base import ReportedTechnique
from whisperq.techniques.fold import Fold


@dataclass(frozen=True)
class Draft(ReportedTechnique):
    name = "draft"
    off = ""
    noun = "the draft"
    lacking = "takes no draft"
    on_a_card = "drafted"
    beside_the_model = ", drafted by {}"
    lossy = False
    table_title = "The draft, against the same row without it"

    draft: PathLike | None = option(None, "MODEL", "A model that proposes tokens. It changes only the time.")
    draft_fold: int | None = option(None, "K", "The draft's own folding. 0 is off.  [default: 16]")
    folder: str = ""  # where the draft was found

    def __post_init__(self) -> None:
        check_not_negative(draft_fold=self.draft_fold)
        if self.draft is None and self.draft_fold is not None:
            raise InputError("--draft-fold is for a draft model. Pass --draft too, or drop it.")

    @property
    def setting(self) -> str | None:
        return None if self.draft is None else str(self.draft)

    @property
    def helpers(self) -> tuple[Checkpoint]:
        return (open_checkpoint(Path(self.folder)),)

    def placed(self, variant: Variant) -> Self:
        """The draft is folded by default, since that cannot change the text."""
        assert self.draft is not None
        runtime, draft, fold = runtime_of(variant), find_model(self.draft), Fold(self.draft_fold)
        fold = fold.suggested() if runtime.supports(fold) else fold
        own = place(Variant(draft, runtime.name, techniques=(fold,)), Placement(variant.device, variant.threads))
        Pairing.of(variant.checkpoint, draft)  # refuses a pair that cannot work
        runtime.prepare(own)
        return replace(self, draft=draft.name, draft_fold=fold.setting, folder=str(draft.folder))

    def apply(self, engine: GreedyEngine, variant: Variant) -> GreedyEngine:
        [draft] = self.helpers
        pairing = Pairing.of(variant.checkpoint, draft)
        own = replace(variant, model=draft, techniques=())
        proposer = runtime_of(variant).open(own, pairing.shares_encoder)
        assert isinstance(proposer, GreedyEngine)
        fold = Fold(None if pairing.shares_encoder else self.draft_fold)
        return SpeculativeEngine(engine, fold.apply(proposer, own), pairing)

    def row_fields(self, without: str) -> dict[str, Any]:
        return {"draft_fold": self.draft_fold, "draft_size_bytes": self.helpers[0].size_bytes, "undrafted": without}

    @staticmethod
    def measure(row: Row, lines: Mapping[str, Sequence[Line]], seed: int) -> dict[str, Any]:
        return {"speculation": speculation(lines[row.undrafted], lines[row.name], seed)} if row.undrafted else {}

    @staticmethod
    def is_worth_it(row: Row) -> bool:
        """A draft takes memory, so it has to gain by itself."""
        return not row.speculation or row.speculation.speed == "faster"

    @staticmethod
    def legend(row: Row) -> str:
        return f"The draft's are {megabytes(row.draft_size_bytes)} MB more." if row.draft_size_bytes else ""

    @staticmethod
    def remarks(row: Row) -> str:
        found = row.speculation
        if found is None:
            return ""
        outcomes = {"faster": "pays off", "slower": "loses time", "same": "shows no clear gain"}
        text = f"The draft itself {outcomes.get(found.speed, 'is untimed')}"
        if found.speedup and found.speedup_ci:
            low, high = found.speedup_ci
            text += f": {found.speedup:.2f}x the speed of {found.against} ({low:.2f} to {high:.2f})"
        parts = [f"{text}."]
        if found.acceptance_rate is not None:
            parts.append(
                f"{found.acceptance_rate:.0f}% of its tokens were accepted, and a call of the target wrote "
                f"{found.tokens_per_call:.1f}."
            )
        if found.near_ties:
            parts.append(f"{found.near_ties} clip(s) differ from {found.against} at a numerical near-tie.")
        if others := found.differing_clips - found.near_ties:
            parts.append(f"Watch out: {others} clip(s) differ from {found.against} with no near-tie to explain it.")
        return " ".join(parts)

    @staticmethod
    def table(rows: Sequence[Row]) -> Table:
        cells = [
            [
                row.name,
                number(found.acceptance_rate, ".0f"),
                number(found.tokens_per_call),
                with_interval(found.decoder_speedup, found.decoder_speedup_ci, ".2f", "x"),
                with_interval(found.speedup, found.speedup_ci, ".2f", "x"),
                f"{found.differing_clips} ({found.near_ties})",
                found.speed,
            ]
            for row in rows
            if (found := row.speculation)
        ]
        header = ["accepted %", "tokens a call", "decoder", "end to end", "clips changed (near-ties)", "draft"]
        return Table(["variant", *header], cells, (0, 6))


def speculation(plain: Sequence[Line], drafted: Sequence[Line], seed: int) -> Speculation:
    against, (plain, drafted) = plain[0].variant, aligned(plain, drafted)
    proposed, accepted, calls, tokens = (
        sum(getattr(line.drafting, count) for line in drafted if line.drafting)
        for count in ("proposed", "accepted", "target_calls", "tokens")
    )
    differing = [pair for pair in zip(plain, drafted, strict=True) if pair[0].choices != pair[1].choices]
    gain, gain_ci = speedup(plain, drafted, seed)
    rates = 100 * accepted / proposed if proposed else None, tokens / calls if calls else None
    near_ties = sum(_parts_at_a_near_tie(*pair) for pair in differing)
    gains = gain, gain_ci, *speedup(plain, drafted, seed, "decoder")
    return Speculation(against, *rates, *gains, judge_speed(gain_ci), len(differing), near_ties)


def _parts_at_a_near_tie(plain: Line, drafted: Line) -> bool:
    pairs = zip_longest(plain.choices or (), drafted.choices or ())
    first = next(place for place, (ours, theirs) in enumerate(pairs) if ours != theirs)
    return first in (drafted.drafting or Drafting()).near_ties
