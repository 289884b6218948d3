"""Describes the public interface as plain data, and says where a later description falls short of an earlier one."""

import dataclasses
import inspect
import typing

import typer.main

import whisperq
from whisperq.cli import app

_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
_DEEPEST = 4
_BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def describe_python(names=whisperq.__all__):
    """Keyed by attribute path, as `Report.variants.failures.empty`, since inner classes may be renamed or moved."""
    public = {name: getattr(whisperq, name) for name in whisperq.__all__ if name in names}
    return dict(entry for name, value in public.items() for entry in _describe(name, value, public))


def _describe(path, value, public):
    if inspect.isclass(value):
        errors = {"Exception": Exception, "ValueError": ValueError, "WhisperqError": whisperq.WhisperqError}
        yield path, {"kind": "class", "is_a": [name for name, error in errors.items() if issubclass(value, error)]}
        yield from _members(path, value, public)
    elif inspect.isfunction(value):
        yield from _entry(path, "function", _hints(value, public).get("return"), public, parameters=parameters(value))


def _members(path, cls, public):
    if path.count(".") >= _DEEPEST:  # a class may lead back to itself
        return
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in fields:
        if not name.startswith("_"):
            yield from _entry(f"{path}.{name}", "field", _hints(cls, public).get(name), public)
    ours = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "whisperq"]
    for name in sorted({name for base in ours for name in vars(base)} - set(fields)):
        if name.startswith("_") and name != "__getitem__":
            continue
        member = getattr(cls, name)
        if callable(member):
            result = _hints(member, public).get("return")
            yield from _entry(f"{path}.{name}", "function", result, public, parameters=parameters(member))
        else:
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            yield from _entry(f"{path}.{name}", "property", getter and _hints(getter, public).get("return"), public)


def _entry(path, kind, hint, public, **facts):
    classes = _our_classes(hint)
    yield path, {"kind": kind, **facts, "is_a": [name for name, value in public.items() if value in classes]}
    for cls in classes:
        if cls not in public.values():
            yield from _members(path, cls, public)


def _hints(owner, public):
    names = {}
    while True:
        try:
            return typing.get_type_hints(owner, localns=names or None)
        except NameError as error:  # imported for the type checker only
            if error.name in names:
                raise

            names[error.name] = public.get(error.name, list)


def _our_classes(hint):
    if arguments := typing.get_args(hint):
        return [cls for argument in arguments for cls in _our_classes(argument)]
    return [hint] if inspect.isclass(hint) and hint.__module__.partition(".")[0] == "whisperq" else []


def parameters(function):
    found = {}
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(listed):
        kind = each.kind.name
        facts = {"kind": kind} | ({"position": position} if kind in _BY_POSITION else {})
        if each.default is not each.empty:
            facts["default"] = repr(each.default)
        # No caller can spell the name of *args or **kwargs.
        found[{"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(kind, each.name)] = facts
    return found


def python_breaks(released, today):
    breaks = []
    for path, old in released.items():
        if not (new := today.get(path)):
            breaks.append(f"{path} is gone")
            continue
        if new["kind"] != old["kind"] and (old["kind"], new["kind"]) != ("property", "field"):
            breaks.append(f"{path} was a {old['kind']}, and is a {new['kind']}")
        breaks += [f"{path} is no longer, or no longer gives, {name}" for name in set(old["is_a"]) - set(new["is_a"])]
        breaks += [f"{path}: {text}" for text in parameter_breaks(old.get("parameters", {}), new.get("parameters", {}))]
    return breaks


# A checkpoint that was saved to translate wrongly transcribed. For any other, None still means transcribe.
_SAVED_TASK = "task", "'transcribe'", "None"


def parameter_breaks(released, today):
    for name, old in released.items():
        if not (new := today.get(name)):
            yield f"{name} is gone"
            continue
        if old["kind"] in _BY_NAME and new["kind"] not in _BY_NAME:
            yield f"{name} can no longer be passed by name"
        for fact in ("position", "default"):
            if fact in old and new.get(fact) != old[fact] and (name, old[fact], new.get(fact)) != _SAVED_TASK:
                yield f"the {fact} of {name} was {old[fact]}, and is {new.get(fact, 'missing')}"
    for name in today.keys() - released.keys() - {"*", "**"}:
        if "default" not in today[name]:
            yield f"{name} is new and required"


def describe_cli():
    """Arguments are keyed by position, since nobody types their names."""
    root = typer.main.get_command(app)
    return {name: _command(command) for name, command in {"whisperq": root, **root.commands}.items()}


def _command(command):
    found = {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        choices = getattr(getattr(each, "type_descriptor", None) or each.type, "choices", None)  # by typer's version
        facts = {
            "required": each.required,
            "takes_value": not getattr(each, "is_flag", False),
            "repeatable": each.multiple or each.nargs == -1,
            "choices": choices and [getattr(choice, "value", choice) for choice in choices],
        }
        names = [f"argument {arguments.index(each) + 1}"] if each in arguments else [*each.opts, *each.secondary_opts]
        found |= dict.fromkeys(names, facts)
    return found


def cli_breaks(released, today):
    breaks = [f"{command} is gone" for command in released.keys() - today.keys()]
    for command in released.keys() & today.keys():
        breaks += [f"{command}: {text}" for text in _flag_breaks(released[command], today[command])]
    return sorted(breaks)


def _flag_breaks(released, today):
    for name, old in released.items():
        if not (new := today.get(name)):
            yield f"{name} is gone"
            continue
        if new["takes_value"] != old["takes_value"]:
            yield f"{name} {'now takes a' if new['takes_value'] else 'takes no'} value"
        if old["repeatable"] and not new["repeatable"]:
            yield f"{name} cannot be repeated"
        if new["choices"] and not (old["choices"] and set(old["choices"]) <= set(new["choices"])):
            yield f"{name} takes only {new['choices']}"
    for name, new in today.items():
        if new["required"] and not released.get(name, {}).get("required"):
            yield f"{name} is newly required"
