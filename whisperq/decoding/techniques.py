"""The five things besides quantization that change the time or the text."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from whisperq.decoding.beam import MOST_BEAMS
from whisperq.decoding.merging import MOST_MERGE
from whisperq.errors import InputError, check_not_negative
from whisperq.options import Group, PathLike, option


@dataclass(frozen=True)
class Technique:
    off: int | str  # its option's value for "not even if the folder stores it"
    noun: str  # ends the sentence "The gain comes from ..."
    lacking: str  # ends the sentence "The vllm runtime ..."
    on_a_card: str  # {} is the setting


# By the option that turns each on, in the order in which they are applied, named in a row, and credited with a gain
TECHNIQUES = {
    "fold": Technique(0, "folding", "cannot fold the padding", "padding folded by {}"),
    "merge": Technique(0, "merging", "cannot merge frames", "{}% of the frames merged"),
    "draft": Technique("", "the draft", "takes no draft", "drafted"),
    "beam_size": Technique(1, "beam search", "has no beam search", "searched with {} beams"),
    "vad": Technique(False, "voice detection", "takes no voice detection from whisperq", "voice detection"),
}
THINNING = ("fold", "merge")  # only these change the tokens' probabilities
ON_TOP = ("beam_size", "vad")  # an evaluation gives them to every row but plain float, and not to half of the rows
LOSSY = (*THINNING, *ON_TOP)  # they may change the text
_COUNTS = ("fold", "beam_size")  # for which 1 is off too
_MERGE = f"Merge away this share of the speech frames, up to {MOST_MERGE}. 0 is off.  [default in compare: 50]"


@dataclass(frozen=True)
class ThinningOptions(Group):
    fold: int | None = option(None, "K", "Keep one in K frames of the padding. 0 is off.  [default in compare: 16]")
    merge: int | None = option(None, "PERCENT", _MERGE)


@dataclass(frozen=True)
class Techniques(ThinningOptions):
    """None takes what the model's folder stores."""

    draft: PathLike | None = option(None, "MODEL", "A model that proposes tokens. It changes only the time.")
    draft_fold: int | None = option(None, "K", "The draft's own folding. 0 is off.  [default: 16]")
    beam_size: int | None = option(None, "N", "Search with N beams. 1 is greedy.  [default: 1]")
    vad: bool | None = option(None, "", "Find the speech with Silero's model, and skip ring tones, knocks and noise.")
    draft_folder: str = ""  # where the draft was found

    def __post_init__(self) -> None:
        check_not_negative(fold=self.fold, draft_fold=self.draft_fold)
        if self.draft is None and self.draft_fold is not None:
            raise InputError("--draft-fold is for a draft model. Pass --draft too, or drop it.")
        if self.merge is not None and (self.merge not in range(MOST_MERGE + 1) or type(self.merge) is bool):
            raise InputError(f"--merge must be a whole percentage from 0 to {MOST_MERGE}, not {self.merge!r}.")
        if (size := self.beam_size) is not None and (size not in range(1, MOST_BEAMS + 1) or type(size) is bool):
            raise InputError(f"--beam-size must be a whole number from 1 to {MOST_BEAMS}, not {size!r}. 1 is greedy.")
        for name, kind in (("merge", int), ("beam_size", int), ("draft", str), ("vad", bool)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, kind(value))

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are on, as a row stores them."""
        given = {name: getattr(self, name) for name in TECHNIQUES}
        return {name: value for name, value in given.items() if value and not (name in _COUNTS and value == 1)}

    def only(self, names: Container[str]) -> Self:
        """With the others turned off."""
        off: dict[str, Any] = {name: each.off for name, each in TECHNIQUES.items() if name not in names}
        if "draft" in off:
            off |= {"draft_fold": None, "draft_folder": ""}
        return replace(self, **off)


def just(**settings: Any) -> Techniques:
    """With the others turned off."""
    return Techniques(**settings).only(settings)


def suffix_of(settings: Mapping[str, int | str | None]) -> str:
    """The end of a row's name. It shows each option's first word, and only a number, as in `+beam5+draft+vad`."""
    shown = {name.partition("_")[0]: setting if type(setting) is int else "" for name, setting in settings.items()}
    return "".join(f"+{word}{number}" for word, number in shown.items())
