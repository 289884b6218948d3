"""Options that are spelled the same in every command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

SOURCES = "peoples-speech, demo, a folder, a manifest, a Parquet file or hf:NAME[:CONFIG[:SPLIT]]"


class Style(StrEnum):
    TEXT = "text"
    JSON = "json"


class Gate(StrEnum):
    PAYS_OFF = "pays-off"


Model = Annotated[str, Argument(metavar="MODEL", help="A Hub id or a folder.")]
BaseModel = Annotated[
    str | None, Option(metavar="MODEL", help="What a Trainer checkpoint or a LoRA adapter was trained from.")
]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what whisperq wrote there before.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds the samples and the intervals.")]

Data = Annotated[str, Option(metavar="SRC", help=f"Audio to evaluate on: {SOURCES}.")]
Limit = Annotated[int | None, Option(metavar="N", help="Evaluate on a sample of N clips, across speakers.")]
TextColumn = Annotated[str | None, Option(metavar="NAME", help="The transcripts' column, if its name is unusual.")]
AudioColumn = Annotated[str | None, Option(metavar="NAME", help="The audio's column, if its name is unusual.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without audio that is missing or cannot be decoded.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Score on a Ray cluster: HOST:PORT, auto, or local to start one.")
]
TimedClips = Annotated[
    int | None, Option(metavar="N", help="With --ray: clips to time here.  [default: 100, or a quarter if fewer]")
]
Calibration = Annotated[
    str | None, Option(metavar="SRC", help=f"Audio to calibrate on: {SOURCES}.  [default: peoples-speech]")
]
Samples = Annotated[
    int | None, Option(metavar="N", help="Calibration clips, or windows of long audio.  [default: 128]")
]
CalibrationText = Annotated[
    str, Option(metavar="model|given", help="Calibrate the decoder on the model's own transcripts, or on the data's.")
]
Objective = Annotated[
    str | None, Option(metavar="speed|size", help="For --recipe auto: what to gain most of.  [default: speed]")
]
MaxSize = Annotated[str | None, Option(metavar="SIZE", help="For --recipe auto: the weight file's limit, as 90MB.")]
Language = Annotated[str | None, Option(metavar="CODE", help="For audio that names no language.  [default: detect]")]

_RUNTIMES = "onnx, torch, vllm, transformers, ctranslate2, ggml or executorch"
_USUAL_RUNTIME = "[default: an export's own; onnx; on a GPU, vllm or else torch]"
Runtime = Annotated[str | None, Option(metavar="NAME", help=f"{_RUNTIMES}.  {_USUAL_RUNTIME}")]
Runtimes = Annotated[str | None, Option(metavar="NAME[,NAME]", help=f"{_RUNTIMES}.  {_USUAL_RUNTIME}")]
RuntimePython = Annotated[Path | None, Option(metavar="PATH", help="The python of an environment that has vLLM.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda, cuda:N or mps.")]
Threads = Annotated[int | None, Option(metavar="N", help="CPU threads.  [default: one for each core]")]
Fold = Annotated[int | None, Option(metavar="K", help="Keep one in K frames of the padding. 0 is off.")]
Draft = Annotated[
    str | None, Option(metavar="MODEL", help="A model that proposes tokens. It changes the time, and not the text.")
]
DraftFold = Annotated[int | None, Option(metavar="K", help="The draft's own folding. 0 is off.  [default: 16]")]
BatchSizes = Annotated[
    str | None, Option(metavar="N[,N]", help="Each size gets its own verdicts.  [default: 1; compare on a GPU: 1,32]")
]

MaxWerIncrease = Annotated[
    float | None,
    Option(metavar="POINTS", help="The accuracy budget.  [default: 0.5, or 10% of the baseline's error if larger]"),
]
MaxDisagreement = Annotated[
    float | None, Option(metavar="PERCENT", help="The budget for audio with no transcripts.  [default: 3]")
]
Price = Annotated[
    float | None, Option(metavar="PRICE", help="Of this hardware. Gives the cost of 1,000 hours of audio.")
]
Require = Annotated[Gate | None, Option(help="Exit with status 3 unless a candidate pays off at every batch size.")]


def numbers(text: str | None, flag: str) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(f"'{text}' is not a list of whole numbers, such as 1,8.", param_hint=flag) from None


def given(**options: Any) -> dict[str, Any]:
    """Leaves out what was not passed, so that each default lives in one place: the Python function."""
    return {name: value for name, value in options.items() if value is not None}
