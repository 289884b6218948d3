"""The options that several jobs share, each declared once, in frozen groups.

A job takes a group as one parameter. `takes_keywords` shows its callers the group's fields as keywords, and the command
line makes a flag of each.
"""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, field, fields
from functools import wraps
from typing import Any, TypeVar, get_args

from whisperq.errors import InputError, check_at_most, check_not_negative, check_positive

T = TypeVar("T")
PathLike = str | os.PathLike[str]
_BUDGET = "The accuracy budget.  [default: 0.5, or 10% of the baseline's error if larger; in report, the run's]"
_CURRENT = (
    "a model, a CTranslate2 folder, a ggml file or a URL, "
    "with any of ,compute-type=T ,device=D ,beam-size=N ,vad=true ,served-model=M ,key-env=NAME"
)
_MOST = 10**9  # for a price in any currency, a budget or a time
_MOST_THREADS = 256  # or two for each processor
_LANGUAGES = "Detect only among these languages, as in de,en."
_HOTTEST = 2
EACH = "each"
_CHANNEL = f"The one channel to hear, from 0. In transcribe, {EACH} hears each alone.  [default: all, mixed]"
_PRUNE = "Remove what the encoder can spare within --max-wer-increase.  [default: in compare, for the first recipe]"
PEOPLES_SPEECH = "peoples-speech"
_CALIBRATION = f"{PEOPLES_SPEECH}; in compare, a share of --data if that is not English"
SOURCES = "peoples-speech, demo, a folder, a manifest, a Parquet file or hf:NAME[:CONFIG[:SPLIT]]"


def option(default: Any, metavar: str, help: str, **flag: Any) -> Any:
    """A field of a group. `flag` holds further settings of its command-line flag."""
    return field(default=default, metadata={"metavar": metavar, "help": help, **flag})


def _names(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """From "de,en" or a list. An empty one is kept apart from None, since it turns a stored setting off."""
    if given is None:
        return None
    parts = (part.strip() for item in ([given] if isinstance(given, str) else given) for part in str(item).split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


@dataclass(frozen=True)
class Group:
    @classmethod
    def options(cls) -> list[Field[Any]]:
        return [each for each in fields(cls) if each.metadata]


@dataclass(frozen=True, kw_only=True)
class AudioOptions(Group):
    channel: int | None = option(None, "N", "The one channel to hear, from 0.  [default: all, mixed]")
    track: int | None = option(None, "N", "The audio track to hear, from 0.  [default: the file's main one]")

    def __post_init__(self) -> None:
        check_not_negative(channel=self.channel, track=self.track)


@dataclass(frozen=True)
class ReadingOptions(AudioOptions):
    limit: int | None = option(None, "N", "Use a sample of N clips, across speakers.  [default: all; in quantize, 400]")
    language: str | None = option(None, "CODE", "For audio that names no language.  [default: detect]")
    text_column: str | None = option(None, "NAME", "The transcripts' column, if its name is unusual.")
    audio_column: str | None = option(None, "NAME", "The audio's column, if its name is unusual.")
    seed: int = option(0, "N", "Seeds the samples and the intervals.", min=0)
    encoding: str | None = option(None, "NAME", "Of tables and text files.  [default: detected]")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(f"--encoding '{self.encoding}' is not a text encoding. Give one such as cp1250.") from None
        check_positive(limit=self.limit)


@dataclass(frozen=True)
class DataOptions(ReadingOptions):
    skip_bad: bool = option(False, "", "Go on without audio that is missing or cannot be decoded.")


@dataclass(frozen=True)
class CalibrationOptions(Group):
    calibration: PathLike | None = option(None, "SRC", f"Audio to calibrate on: {SOURCES}.  [default: {_CALIBRATION}]")
    samples: int | None = option(None, "N", "Calibration clips, or windows of long audio.  [default: the recipe's]")
    calibration_text: str = option("model", "model|given", "Calibrate on the model's own transcripts, or the data's.")
    prune: bool | None = option(None, "", _PRUNE)

    def __post_init__(self) -> None:
        check_positive(samples=self.samples)
        if self.calibration_text not in ("model", "given"):
            raise InputError(f"--calibration-text must be model or given, not '{self.calibration_text}'.")


@dataclass(frozen=True)
class SearchOptions(Group):
    objective: str | None = option(None, "speed|size", "For --recipe auto: what to gain most of.  [default: speed]")
    max_size: str | float | None = option(None, "SIZE", "For --recipe auto: the weight file's limit, as 90MB.")


@dataclass(frozen=True)
class Placement(Group):
    device: str | None = option(None, "NAME", "cpu, cuda, cuda:N or mps.")
    threads: int | None = option(None, "N", "CPU threads.  [default: one for each core]")
    runtime_python: PathLike | None = option(None, "PATH", "The python of an environment that has vLLM.")

    def __post_init__(self) -> None:
        check_positive(threads=self.threads)
        check_at_most(max(_MOST_THREADS, 2 * (os.cpu_count() or 1)), threads=self.threads)


@dataclass(frozen=True)
class Budget(Group):
    """The accuracy that the user will give up. None keeps the default or, for a saved report, its own."""

    max_wer_increase: float | None = option(None, "POINTS", _BUDGET)
    max_disagreement: float | None = option(None, "PERCENT", "The budget for audio with no transcripts.  [default: 3]")

    def __post_init__(self) -> None:
        check_not_negative(**vars(self))
        check_at_most(_MOST, **vars(self))


@dataclass(frozen=True)
class RunOptions(Group):
    price_per_hour: float | None = option(None, "PRICE", "Of this hardware. Gives the cost of 1,000 hours of audio.")
    ray: str | None = option(None, "ADDRESS", "Score on a Ray cluster: HOST:PORT, auto, or local to start one.")
    timed_clips: int | None = option(None, "N", "With --ray: clips to time here.  [default: a quarter, up to 100]")

    def __post_init__(self) -> None:
        check_not_negative(price_per_hour=self.price_per_hour)
        check_positive(price_per_hour=self.price_per_hour, timed_clips=self.timed_clips)
        check_at_most(_MOST, price_per_hour=self.price_per_hour)


@dataclass(frozen=True)
class DecisionOptions(Group):
    current: PathLike | None = option(None, "SPEC", f"What you run today: {_CURRENT}")
    until_decided: bool | None = option(None, "", "Stop once the choice is proven or ruled out.  [default: in compare]")
    time_limit: float | None = option(None, "MINUTES", "With --until-decided: stop in time to end by then.")
    settle_all: bool = option(
        False, "", "With --until-decided: settle every candidate's accuracy, and not only the best."
    )

    def __post_init__(self) -> None:
        check_positive(time_limit=self.time_limit)
        check_at_most(_MOST, time_limit=self.time_limit)


@dataclass(frozen=True)
class TrafficOptions(Group):
    """What production's audio and requests are like, and what matters in them."""

    by: list[str] | Sequence[str] | None = option(None, "COLUMN", "Judge each value of this column too. Repeatable.")
    condition: list[str] | Sequence[str] | None = option(
        None, "phone|noise:FILE:DB", "Score the clips again, degraded in this way. Repeatable."
    )
    terms: PathLike | None = option(None, "FILE", "Names and products, one a line, to measure the recall of.")
    prompt: str | None = option(None, "TEXT", "The prompt that every row is given.")
    languages: str | Sequence[str] | None = option(None, "CODE[,CODE]", _LANGUAGES)

    def __post_init__(self) -> None:
        object.__setattr__(self, "languages", _names(self.languages))
        for name in ("by", "condition"):  # one may be given without a list
            given = getattr(self, name)
            object.__setattr__(
                self, name, list(dict.fromkeys([given] if isinstance(given, str) else given or ())) or None
            )


@dataclass(frozen=True)
class DecodingOptions(AudioOptions):
    channel: str | int | None = field(  # type: ignore[assignment]
        default=None, kw_only=True, metadata={"metavar": "N|each", "help": _CHANNEL}
    )
    language: str | None = option(None, "CODE", "What is spoken, or auto.  [default: the model's own, or auto]")
    task: str | None = option(
        None, "transcribe|translate", "translate writes English.  [default: the checkpoint's own, or transcribe]"
    )
    prompt: str | None = option(None, "TEXT", "Names and style to follow, in every window.")
    timestamps: bool = option(False, "", "Time the segments of short clips too.")
    max_tokens: int | None = option(None, "N", "Most tokens for each 30 s window.")
    timeout: float | None = option(None, "SECONDS", "Most time for each file, or batch.")
    languages: str | Sequence[str] | None = option(None, "CODE[,CODE]", _LANGUAGES)
    word_timestamps: bool = option(False, "", "Time each word, and cut subtitles to a readable length.")
    temperature: float = option(0, "T", f"Above 0, and up to {_HOTTEST}, tokens are sampled.")

    def __post_init__(self) -> None:
        if isinstance(self.channel, str) and self.channel != EACH:
            if not self.channel.removeprefix("-").isdecimal():
                raise InputError(f"--channel must be a number from 0, or {EACH}, not '{self.channel}'.")
            object.__setattr__(self, "channel", int(self.channel))
        check_not_negative(channel=None if isinstance(self.channel, str) else self.channel, track=self.track)
        object.__setattr__(self, "languages", _names(self.languages))
        check_positive(max_tokens=self.max_tokens, timeout=self.timeout)
        check_not_negative(temperature=self.temperature)
        check_at_most(_HOTTEST, temperature=self.temperature)
        if self.task not in (None, "transcribe", "translate"):
            raise InputError(f"--task must be transcribe or translate, not '{self.task}'.")


@dataclass(frozen=True)
class ExportOptions(Group):
    model_filename: str | None = option(None, "NAME", "For executorch and ggml.  [default: model.pte, ggml-model.bin]")
    calibration: PathLike | None = option(None, "SRC", "Audio to round ggml's 4-bit head on.  [default: demo]")


@dataclass(frozen=True)
class PublishOptions(Group):
    report: PathLike | None = option(None, "DIR", "An evaluation of these weights, for the card.")
    private: bool = option(False, "", "Make the repository private.")
    revision: str | None = option(None, "BRANCH", "Made if it is missing.  [default: main]")
    create_pr: bool = option(False, "", "Open a pull request, and leave the branch alone.")
    base_model: str | None = option(None, "HUB_ID", "The float model's Hub id, if it was quantized from a folder.")
    license: str | None = option(None, "ID", "As the Hub spells it.  [default: the base model's]")
    dataset_name: str | None = option(None, "TEXT", "What the card calls the report's audio, if that was local.")
    dry_run: bool = option(False, "", "Write the card and list the files, with no network.")
    out: PathLike | None = option(None, "PATH", "Where to save the card.  [default in a dry run: CHECKPOINT/README.md]")
    overwrite: bool = option(False, "", "Replace another model on the main branch, or a card that was edited.")


def takes_keywords(job: Callable[..., T]) -> Callable[..., T]:
    """Replaces each parameter that is a group by the group's options, less those that the job takes itself."""
    declared, shown = inspect.signature(job), list[inspect.Parameter]()
    groups: dict[str, list[Field[Any]]] = {}
    for name, own in declared.parameters.items():
        if type(own.annotation) is type and issubclass(own.annotation, Group):
            groups[name] = [each for each in own.annotation.options() if each.name not in declared.parameters]
        shown += [keyword(each, each.type) for each in groups.get(name, ())] or [own]

    @wraps(job)
    def call(*arguments: Any, **keywords: Any) -> T:
        signature.bind(*arguments, **keywords)  # an unknown keyword is a TypeError, as in any call
        for name, options in groups.items():
            given = {each.name: keywords.pop(each.name) for each in options if each.name in keywords}
            keywords[name] = declared.parameters[name].annotation(**given)
        return job(*arguments, **keywords)

    signature = declared.replace(parameters=shown)
    return with_signature(call, signature)


def typed_as(option: Field[Any]) -> Any:
    """What a command line can give, as `int` of `int | None`."""
    return (get_args(option.type) or [option.type])[0]


def keyword(option: Field[Any], annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation)


def with_signature(function: Any, signature: inspect.Signature) -> Any:
    hints = {name: own.annotation for name, own in signature.parameters.items()}
    function.__signature__, function.__annotations__ = signature, hints | {"return": signature.return_annotation}
    return function


def listed(items: tuple[Any, ...]) -> list[PathLike]:
    """Models or folders may be given one by one, or as a list."""
    return [path for item in items for path in ([item] if isinstance(item, str | os.PathLike) else item)]
