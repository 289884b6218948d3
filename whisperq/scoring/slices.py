"""Results for each language, and for each range of clip lengths."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence

from whisperq.scoring.accuracy import Scorer
from whisperq.scoring.rows import Line, Slice
from whisperq.scoring.timing import throughput

_EDGES_S = (5, 10, 20, 30)
_LENGTHS = ("up to 5 s", "5 to 10 s", "10 to 20 s", "20 to 30 s", "over 30 s")

_Part = tuple[str, list[int], Scorer]  # a name, and the places of its clips


class Slicer:
    """Made from the plain float baseline's lines, so that every variant's clips are grouped alike."""

    def __init__(self, baseline: Sequence[Line], seed: int, labelled: bool) -> None:
        def parts(name_of: Callable[[Line], str]) -> list[_Part]:
            places = defaultdict(list)
            for place, line in enumerate(baseline):
                places[name_of(line)].append(place)
            return [(name, own, Scorer([baseline[at] for at in own], seed, labelled)) for name, own in places.items()]

        languages = parts(lambda line: line.given_language or line.language or "unknown")
        lengths = parts(lambda line: _LENGTHS[bisect_left(_EDGES_S, line.seconds)])
        self._languages = sorted(languages, key=lambda part: part[0])
        self._lengths = sorted(lengths, key=lambda part: _LENGTHS.index(part[0]))

    def by_language(self, lines: Sequence[Line]) -> tuple[Slice, ...]:
        return tuple(_slice(part, lines) for part in self._languages)

    def by_length(self, lines: Sequence[Line]) -> tuple[Slice, ...]:
        return tuple(_slice(part, lines) for part in self._lengths)


def _slice(part: _Part, lines: Sequence[Line]) -> Slice:
    name, places, scorer = part
    own = [lines[place] for place in places]
    if not scorer.clips:  # none of them has a transcript
        return Slice(name, len(own), 0, "wer", None, None, None, throughput(own))
    score = scorer.score(own)
    return Slice(
        name, len(own), scorer.words, scorer.metric, score.error_rate, score.delta, score.interval, throughput(own)
    )
