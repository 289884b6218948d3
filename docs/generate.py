"""Writes what derives from the code: the two references, the table of runtimes, and the stub that editors read.

Run it with `make docs`. A test fails while any of them is out of date.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

import typer

import whisperq
from whisperq.cli import app
from whisperq.decoding.recording import Audio
from whisperq.decoding.techniques import TECHNIQUES
from whisperq.reporting.markdown import table
from whisperq.runtimes import EXPORTERS, RUNTIMES
from whisperq.system.tables import Table

ROOT = Path(__file__).parent.parent
_NOTICE = "Generated from the code by `make docs`."
_PUBLIC = {name: getattr(whisperq, name) for name in sorted(whisperq.__all__, key=str.lower)}
_FUNCTIONS = {name: value for name, value in _PUBLIC.items() if inspect.isfunction(value)}
_ALIASES = ("Audio", "Floats", "PathLike")
_CLASSES = {name: value for name, value in _PUBLIC.items() if name not in (*_FUNCTIONS, *_ALIASES)}
_WITH_METHODS = ("ErrorRate", "Inspection", "Model", "Report", "Stream", "Transcript")
_INTERNAL = ("start", "advance", "decode_windows", "beside")  # for other rooms


def cli_reference() -> str:
    commands: dict[str, Any] = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    blocks = ["# Command line", f"{_NOTICE} `whisperq COMMAND --help` prints the same."]
    blocks.append(
        "The exit status is 0 for success, 1 for a job that failed, 2 for input that cannot be used, and 3 where "
        "`--require` or the budget of `--recipe auto` was not met."
    )
    for name, command in commands.items():
        arguments = [own.metavar for own in command.params if own.param_type_name == "argument"]
        needed = [_flag(own) for own in command.params if own.param_type_name == "option" and own.required]
        blocks += [f"## {name}", command.help, f"```sh\n{' '.join(['whisperq', name, *arguments, *needed])}\n```"]
        rows = ["| argument | meaning |", "| --- | --- |"]
        for own in command.params:
            default = "" if own.default in (None, False) or own.required else f"  [default: {own.default}]"
            meaning = re.sub(r" +\[default(.*?): (.*)\]", r" Default\1: \2.", own.help + default)
            rows.append("| `{}` | {} |".format(*(cell.replace("|", r"\|") for cell in (_flag(own), meaning))))
        blocks.append("\n".join(rows))
    return "\n\n".join(blocks) + "\n"


def _flag(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    value = "" if parameter.is_flag else parameter.metavar
    return f"{parameter.opts[0]} {value}".strip()


def python_reference() -> str:
    blocks = ["# Python interface", _NOTICE]
    blocks.append(
        "Each function does what the [command](cli.md) of its name does, and a keyword means what the flag of that "
        "name means. `PathLike` is a `str` or a path, and `Audio` is one of those or a float array at 16 kHz. "
        "`whisperq.data.files.load_audio(path)` reads any audio file as such an array."
    )
    for name, function in _FUNCTIONS.items():
        blocks += [f"## {name}", f"```python\n{_signature(f'whisperq.{name}', function)}\n```", _doc(function)]
    blocks += ["## Classes", "Each can be imported from `whisperq`, and so can `Audio`, `Floats` and `PathLike`."]
    for name, kind in _CLASSES.items():
        blocks += [f"### {name}", _doc(kind)]
        if is_dataclass(kind):
            hints = get_type_hints(kind)
            blocks.append(", ".join(f"`{each.name}: {_plain(hints[each.name])}`" for each in fields(kind)))
        for member, value in vars(kind).items():
            if isinstance(value, property) and not member.startswith("_"):
                blocks.append(f"`.{member}`: {_doc(value) or _plain(get_type_hints(value.fget)['return'])}")
            elif inspect.isfunction(value) and not member.startswith("_") and name in _WITH_METHODS:
                if member in _INTERNAL:
                    continue
                blocks += [f"```python\n{_signature(f'{name}.{member}', value)}\n```", _doc(value)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _doc(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if re.match(r"\w+\(", text) else text  # a dataclass with none has its signature


def _plain(hint: Any) -> str:
    """An annotation as the source has it."""
    text, audio = (inspect.formatannotation(each).replace("typing.", "") for each in (hint, Audio))
    text = text.replace(audio, "Audio").replace(audio.removesuffix("]"), "Union[Audio")
    text = re.sub(r"^Union\[(Audio), (.*)\]$", r"\1 | \2", text)
    text = re.sub(r"numpy\.ndarray\[.*?float32\]\]", "Floats", text.replace("str | os.PathLike[str]", "PathLike"))
    return re.sub(r"\b(\w+\.)+(?=[A-Z])", "", text)


def _signature(name: str, function: Callable[..., Any]) -> str:
    signature, parts = inspect.signature(function), list[str]()
    for own in signature.parameters.values():
        if own.kind == own.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = "" if own.default is own.empty else f" = {own.default!r}".replace("'", '"')
        parts += [f"{'*' * (own.kind == own.VAR_POSITIONAL)}{own.name}: {_plain(own.annotation)}{default}"] * (
            own.name != "self"
        )
    # Lines break between parameters only.
    text = f"{name}({',@'.join(parts)}) -> {_plain(signature.return_annotation)}".replace(" ", "~").replace("@", " ")
    return textwrap.fill(text, 114, subsequent_indent="    ", break_on_hyphens=False).replace("~", " ")


def stub() -> str:
    """The jobs take groups of options, and only a stub can show an editor the keywords that those stand for."""
    lines = [f"# {_NOTICE}", "", "from collections.abc import Iterable, Sequence", ""]
    homes: dict[str, str] = vars(whisperq)["_HOME_OF"]
    lines += sorted(f"from {homes[name]} import {name} as {name}" for name in (*_CLASSES, *_ALIASES))
    lines += ["", "__version__: str", f"__all__ = {sorted(_PUBLIC)!r}", ""]
    for name, function in _FUNCTIONS.items():
        lines += [f"{_signature(f'def {name}', function)}:", f'    """{_doc(function).splitlines()[0]}"""']
    return "\n".join(lines) + "\n"


def runtimes_page(page: str) -> str:
    def listed(words: Any) -> str:
        return ", ".join(words) or "none"

    header = ["runtime", "devices", "default on", "weights that it holds", "techniques", "timestamps", "--timeout"]
    header += ["word times", "sampling"]
    rows = [
        [
            *(name, listed(runtime.devices), listed(runtime.default_on), runtime.weights),
            listed(filter(runtime.supports, TECHNIQUES)),
            *("yes" if able else "no" for able in (runtime.timestamps, runtime.timeout)),
            *("yes" if runtime.steps or able else "no" for able in (runtime.word_times, runtime.sampling)),
            "yes" if name in EXPORTERS else "no",
            name if runtime.extra_module else "none",
        ]
        for name, runtime in RUNTIMES.items()
    ]
    text = table(Table([*header, "export", "extra to install"], rows, tuple(range(11))))
    before, opening, rest = page.partition("<!-- runtimes: generated by make docs -->")
    return f"{before}{opening}\n{text}\n{rest[rest.index('<!-- end of runtimes -->') :]}"


def generated() -> dict[Path, str]:
    runtimes = ROOT / "docs" / "runtimes.md"
    return {
        ROOT / "docs" / "cli.md": cli_reference(),
        ROOT / "docs" / "python.md": python_reference(),
        ROOT / "whisperq" / "__init__.pyi": stub(),
        runtimes: runtimes_page(runtimes.read_text(encoding="utf-8")),
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, encoding="utf-8")
