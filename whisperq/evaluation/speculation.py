"""What a draft did to one row: its speed, and whether the tokens stayed the same."""

from collections.abc import Sequence
from itertools import zip_longest

from whisperq.decoding.transcript import Drafting
from whisperq.evaluation.report import Line, Speculation
from whisperq.evaluation.timing import speedup
from whisperq.evaluation.verdict import judge_speed


def speculation(plain: Sequence[Line], drafted: Sequence[Line], seed: int) -> Speculation:
    """Both have the same clips in the same order."""
    proposed, accepted, calls, tokens = (
        sum(getattr(line.drafting, count) for line in drafted if line.drafting)
        for count in ("proposed", "accepted", "target_calls", "tokens")
    )
    differing = [pair for pair in zip(plain, drafted, strict=True) if pair[0].choices != pair[1].choices]
    gain, gain_ci = speedup(plain, drafted, seed)
    return Speculation(
        plain[0].variant,
        100 * accepted / proposed if proposed else None,
        tokens / calls if calls else None,
        gain,
        gain_ci,
        *speedup(plain, drafted, seed, "decoder"),
        speed=judge_speed(gain_ci),
        differing_clips=len(differing),
        near_ties=sum(_parts_at_a_near_tie(*pair) for pair in differing),
    )


def _parts_at_a_near_tie(plain: Line, drafted: Line) -> bool:
    pairs = zip_longest(plain.choices or (), drafted.choices or ())
    first = next(place for place, (ours, theirs) in enumerate(pairs) if ours != theirs)
    return first in (drafted.drafting or Drafting()).near_ties
