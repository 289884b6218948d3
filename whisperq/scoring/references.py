"""Whether the transcripts are evidence: which are missing, and whether they belong to this audio."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from whisperq.scoring.accuracy import Comparison, Pair, failures_of
from whisperq.scoring.error_counts import count_errors, units
from whisperq.scoring.rows import Line

_SPEECH_WORDS_A_SECOND = 0.75  # what Whisper invents on noise is a short phrase, or a loop
_UNRELATED = 0.8  # errors a word; two unrelated sentences give about 1
_SAME = 0.5
_FEWEST_WORDS = 3  # shorter texts match by chance
_FEWEST_CLIPS = 10
_TOO_MANY_MISPLACED = 0.1  # of the transcribed clips
_SEARCHED = 500  # clips


def blanks_with_speech(baseline: Sequence[Line]) -> set[str]:
    """The clips whose empty transcript is a missing one. A table's blank cell may also mean that nothing is said."""

    def spoken(line: Line) -> bool:
        language = line.given_language or line.language
        running = len(units(line.text, language)) >= _SPEECH_WORDS_A_SECOND * line.seconds
        return running and "runaway" not in failures_of(line, line, language)

    blank = [line for line in baseline if line.reference == "" and not line.silent]
    found = list(filter(spoken, blank))
    return {line.clip for line in (blank if 2 * len(found) > len(blank) else found)}


def without_references(lines: Sequence[Line], clips: set[str]) -> list[Line]:
    return [replace(line, reference=None) if line.clip in clips else line for line in lines]


@dataclass(frozen=True)
class Fit:
    misplaced: dict[str, str]  # a clip -> the clip whose transcript has what the baseline heard in it
    unusable: str | None  # why no verdict can rest on these transcripts; it names no file


def fit_of(baseline: Comparison) -> Fit:
    """`baseline` is the plain float row against itself."""
    pairs = [pair for pair in baseline.transcribed.pairs if pair.words] if baseline.labelled else []
    unrelated = [pair for pair in pairs if pair.errors >= _UNRELATED * pair.words]
    searched = unrelated[:: len(unrelated) // _SEARCHED + 1]
    misplaced = _misplaced(searched, pairs)
    share = len(misplaced) / len(searched) * len(unrelated) / len(pairs) if searched else 0
    # Capped, so that one runaway cannot condemn the rest.
    hopeless = pairs and sum(min(pair.errors, pair.words) for pair in pairs) >= _UNRELATED * sum(p.words for p in pairs)
    # The first few clips of a sheet are the hardest, and say little about the rest.
    telling = len(pairs) >= _FEWEST_CLIPS or len(baseline.transcribed.pairs) == len(baseline.pairs)
    if len(misplaced) > 1 and share >= _TOO_MANY_MISPLACED:
        cause = (
            f"They seem to belong to other clips: in {share:.0%} of the clips it hears another clip's transcript. "
            "Check that the rows were not shifted, or one column sorted alone."
        )
    elif not (hopeless and telling):
        return Fit(misplaced, None)
    elif 2 * sum("changed_language" in pair.failures for pair in pairs) > len(pairs):
        cause = "It writes another language or script than they have. Check --language, and the transcripts' column."
    else:
        cause = (
            "Most likely they belong to other clips or come from the wrong column, "
            "or else the model cannot transcribe this audio."
        )
    rate = f"the baseline's {baseline.metric.upper()} is {baseline.error_rate:.0f}%"
    return Fit(misplaced, f"The transcripts do not match the audio: {rate}. {cause}")


def _misplaced(suspects: Sequence[Pair], pairs: Sequence[Pair]) -> dict[str, str]:
    holders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, pair in enumerate(pairs if suspects else ()):
        for neighbours in _neighbours(pair.reference or "", pair.language):
            holders[neighbours].append(place)
    found = {}
    for pair in suspects:
        votes = Counter(place for own in _neighbours(pair.after.text, pair.language) for place in holders[own])
        for other in (pairs[place] for place, _ in votes.most_common(1)):
            count = count_errors(other.reference or "", pair.after.text, pair.language)
            if count.words >= _FEWEST_WORDS and count.errors <= _SAME * count.words:
                found[pair.after.clip] = other.after.clip
    return found


def _neighbours(text: str, language: str | None) -> list[tuple[str, str]]:
    return sorted(set(pairwise(units(text, language))))
