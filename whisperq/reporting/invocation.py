"""How a run was asked for, so that its report can give the command that comes next."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from whisperq.options import Group, PathLike

_QUERY = re.compile(r"(?i)^((?:[^=/]+=)?https?://[^?]*)\?.*?(?=,[\w-]+=|$)")  # it may hold a token


@dataclass(frozen=True)
class Invocation:
    job: str
    arguments: tuple[str, ...]
    options: dict[str, Any]  # by keyword: a switch, a number, a text, or a list for a flag that is repeated

    @classmethod
    def of(cls, job: str, models: Iterable[PathLike], groups: Iterable[Group], **others: Any) -> "Invocation":
        """Keeps what differs from the defaults."""
        for group in groups:
            given = ((each, getattr(group, each.name)) for each in group.options())
            others |= {each.name: value for each, value in given if value != each.default}
        options = {name: _plain(value) for name, value in others.items() if value is not None}
        return cls(job, tuple(map(_plain, models)), options)

    def changed(self, **options: Any) -> "Invocation":
        """None takes an option away."""
        return replace(self, options=self.options | options)

    def only(self, names: Iterable[str]) -> Mapping[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    @property
    def command(self) -> str:
        """For a POSIX shell."""
        words = ["whisperq", self.job, *(f"./{word}" if word.startswith("-") else word for word in self.arguments)]
        for name, given in self.options.items():
            for value in given if isinstance(given, list) else [given]:
                if value is not None and value is not False:
                    text = f"{value:.10g}" if isinstance(value, float) else str(value)
                    words += [f"--{name.replace('_', '-')}", *[text] * (value is not True)]
        return shlex.join(words)


def with_commas(given: int | str | Iterable[int | str] | None) -> str | None:
    return None if given is None else str(given) if isinstance(given, int | str) else ",".join(map(str, given))


def _plain(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return _QUERY.sub(r"\1", os.fspath(value))
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
