"""Flags: those made from the groups of options, and the few that stand alone."""

import inspect
from collections.abc import Callable, Container
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from whisperq.options import SOURCES, Group, keyword, typed_as, with_signature
from whisperq.runtimes import RUNTIMES

Command = Callable[..., None]

_REQUIRE = "Exit with status 3 unless a candidate is proven to pay off at every batch size, or each one's accuracy is."
_RUNTIMES = f"{', '.join(RUNTIMES)}.  [default: an export's own; onnx; on a GPU, vllm or else torch]"
Model = Annotated[str, Argument(metavar="MODEL", help="A folder, a Hub id, or a size such as large-v3-turbo.")]
BaseModel = Annotated[str | None, Option(metavar="MODEL", help="What a Trainer checkpoint or adapter came from.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what whisperq wrote there before.")]
Data = Annotated[str, Option(metavar="SRC", help=f"Audio to evaluate on: {SOURCES}.")]
Runtime = Annotated[str | None, Option(metavar="NAME", help=_RUNTIMES)]
Runtimes = Annotated[str | None, Option(metavar="NAME[,NAME]", help=_RUNTIMES)]
BatchSizes = Annotated[
    str | None, Option(metavar="N[,N]", help="Each size gets its own verdicts.  [default: 1; compare on a GPU: 1,32]")
]
Require = Annotated[Literal["pays-off", "holds"] | None, Option(metavar="pays-off|holds", help=_REQUIRE)]


def flags(*groups: type[Group], only: Container[str] | None = None) -> Callable[[Command], Command]:
    """Gives a command a flag for each of the groups' options, in place of its `**options`."""

    def add(command: Command) -> Command:
        signature = inspect.signature(command)
        *own, _ = signature.parameters.values()
        made = [_flag(each) for group in groups for each in group.options() if only is None or each.name in only]
        return with_signature(command, signature.replace(parameters=[*own, *made]))

    return add


def _flag(option: Field[Any]) -> inspect.Parameter:
    first = typed_as(option)
    name = option.name.replace("_", "-")
    # Only a switch that a folder may store has a twin that turns it off.
    flag = f"--{name}/--no-{name}" if first is bool and option.default is None else f"--{name}"
    kind: Any = first if option.default is not None else first | None
    return keyword(option, Annotated[kind, Option(flag, **option.metadata)])


def given(**options: Any) -> dict[str, Any]:
    """Leaves out what was not passed, so that each default lives in one place: the Python function."""
    return {name: value for name, value in options.items() if value is not None}


def numbers(text: str | None, flag: str, kind: type = int) -> list[Any] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        example = "whole numbers, such as 1,8" if kind is int else "numbers, such as 1.8,3.2"
        raise BadParameter(f"'{text}' is not a list of {example}.", param_hint=flag) from None
