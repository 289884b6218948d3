"""The loads that an evaluation puts on its variants, and the calls that the clips are dealt into for each."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from whisperq.data.clip import Clip, ClipSet
from whisperq.data.conditions import Condition
from whisperq.data.readers.sheets import NO_SPEECH
from whisperq.decoding import Drafting
from whisperq.errors import InputError, check_positive
from whisperq.runtimes import Variant
from whisperq.runtimes.process.messages import Message
from whisperq.scoring.rows import Line
from whisperq.scoring.terms import Terms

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
            count = max(1, len(clips) // size)
            groups = [rng.sample(burst, len(burst)) for burst in (ordered[first::count] for first in range(count))]
        else:  # similar lengths
            groups = [ordered[first : first + self.batch_size] for first in range(0, len(ordered), self.batch_size)]
        turns: list[Turn] = list(enumerate(groups))
        count = min(rounds, len(turns))
        return [rng.sample(hand, len(hand)) for hand in (turns[number::count] for number in range(count))]


@dataclass(frozen=True)
class Workload:
    """What every variant of an evaluation is put through."""

    data: ClipSet
    loads: Sequence[Load]
    seed: int
    conditions: Sequence[Condition] = ()
    prompt: str | None = None
    terms: Terms | None = None
    languages: Sequence[str] = ()  # that detection is limited to


def plan_loads(
    batch_size: int | Iterable[int], concurrency: int | Iterable[int] = 1, served: Sequence[bool] = ()
) -> list[Load]:
    """The lightest first. `served` says of each variant whether it is a server."""
    sizes, levels = (sorted({given} if isinstance(given, int) else set(given)) for given in (batch_size, concurrency))
    check_positive(batch_size=min(sizes, default=0), concurrency=min(levels, default=0))
    if levels != [1] and not all(served or [False]):
        raise InputError("--concurrency is for comparing servers, given as URLs. For a local model use --batch-size.")
    if not any(served):
        return [Load(size, None, load_suffix(size, None) if sizes[1:] else "") for size in sizes]
    if sizes != [1]:
        raise InputError("A server makes its own batches. Drop --batch-size, and use --concurrency.")
    return [Load(1, level, load_suffix(1, level) if levels[1:] else "") for level in levels]


def load_options(loads: Sequence[Load]) -> dict[str, str]:
    """The options that would plan these again."""
    found = {name: sorted({getattr(load, name) or 1 for load in loads}) for name in ("batch_size", "concurrency")}
    return {name: ",".join(map(str, values)) for name, values in found.items() if values != [1]}


def load_suffix(batch_size: int, concurrency: int | None) -> str:
    return f"@c{concurrency}" if (concurrency or 1) > 1 else f"@{batch_size}" if batch_size > 1 else ""


_UNTIMED = dict.fromkeys(("latency_ms", "busy_ms", "stages_ms"))


@dataclass(frozen=True)
class Call:
    """What one variant does before the next has its turn."""

    load: Load
    round: int
    number: int
    clips: Sequence[Clip]
    timed: bool = True
    prompt: str | None = None
    among: Sequence[str] = ()  # the languages that may be detected

    @property
    def request(self) -> Message:
        languages = [clip.language for clip in self.clips]
        load = {"batch_size": self.load.batch_size, "concurrency": self.load.concurrency}
        return {"languages": languages, "prompt": self.prompt, "among": list(self.among), **load}

    def keys(self, variant: Variant) -> list[tuple[str, str]]:
        return [(variant.name + self.load.suffix, clip.id) for clip in self.clips]

    def lines(self, variant: Variant, reply: Message, timed: bool) -> Iterator[Line]:
        for place, (clip, result) in enumerate(zip(self.clips, reply["clips"], strict=True)):
            drafting, choices = result.pop("drafting", None), result.pop("choices", ())
            yield Line(
                **result | ({} if timed else _UNTIMED),
                drafting=drafting and Drafting(**drafting | {"near_ties": tuple(drafting["near_ties"])}),
                choices=tuple(choices),
                variant=variant.name + self.load.suffix,
                clip=clip.id,
                speaker=clip.speaker,
                recording=clip.recording.digest,
                seconds=clip.seconds,
                silent=clip.silent,
                given_language=clip.language,
                columns=dict(clip.columns),
                condition=clip.condition.name if clip.condition else None,
                reference=NO_SPEECH if clip.from_sheet and not clip.text else clip.text,  # a blank might be missing
                round=self.round,
                call=1_000_000 * place + self.number if self.load.concurrency else self.number,  # a request is a call
            )


# (the variant, its execution, the call, the reply, whether it was timed)
Keep = Callable[[Variant, Message, Call, Message, bool], None]
