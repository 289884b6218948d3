"""The loads that an evaluation puts on its variants, and how the clips are dealt out for each."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from whisperq.data.clip import Clip
from whisperq.errors import InputError, check_positive

GPU_BATCH_SIZES = (1, 32)

# A burst's last requests run with fewer beside them. Several to a slot keep that tail a small part of it.
_REQUESTS_A_SLOT = 4

Turn = tuple[int, Sequence[Clip]]  # what one variant does before the next has its turn, with a number of its own


@dataclass(frozen=True)
class Load:
    batch_size: int
    concurrency: int | None  # for servers
    suffix: str  # of its rows' names

    def deal(self, clips: Sequence[Clip], rounds: int, seed: int) -> list[list[Turn]]:
        """The turns of each round. Every round gets short and long clips; the longest is in the lowest number."""
        ordered = sorted(clips, key=lambda clip: clip.samples, reverse=True)
        rng = random.Random(seed)
        if self.concurrency and self.concurrency > 1:  # mixed lengths, as real traffic has
            size = max(self.concurrency, min(_REQUESTS_A_SLOT * self.concurrency, len(clips) // 3))
            count = len(clips) // size
            groups = [rng.sample(burst, len(burst)) for burst in (ordered[first::count] for first in range(count))]
        else:  # similar lengths
            groups = [ordered[first : first + self.batch_size] for first in range(0, len(ordered), self.batch_size)]
        turns: list[Turn] = list(enumerate(groups))
        count = min(rounds, len(turns))
        return [rng.sample(hand, len(hand)) for hand in (turns[number::count] for number in range(count))]


def plan_loads(
    batch_size: int | Iterable[int], concurrency: int | Iterable[int] = 1, served: Sequence[bool] = ()
) -> list[Load]:
    """The lightest first. `served` says of each variant whether it is a server."""
    sizes, levels = (sorted({given} if isinstance(given, int) else set(given)) for given in (batch_size, concurrency))
    check_positive(batch_size=min(sizes, default=0), concurrency=min(levels, default=0))
    if levels != [1] and not all(served or [False]):
        raise InputError("--concurrency is for comparing servers, given as URLs. For a local model use --batch-size.")
    if not any(served):
        return [Load(size, None, f"@{size}" if size > 1 and sizes[1:] else "") for size in sizes]
    if sizes != [1]:
        raise InputError("A server makes its own batches. Drop --batch-size, and use --concurrency.")
    return [Load(1, level, f"@c{level}" if level > 1 and levels[1:] else "") for level in levels]
