"""Options are declared once, and reach both the command line and Python."""

import inspect

import pytest
import typer

import whisperq
from whisperq.cli import app

COMMANDS = typer.main.get_command(app).commands
# These shape what is printed, or the exit status.
ONLY_FLAGS = {"style", "require"}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_function_take_the_same_options(name):
    flags = {parameter.name for parameter in COMMANDS[name].params} - ONLY_FLAGS
    keywords = set(inspect.signature(getattr(whisperq, name)).parameters)
    differences = {"compare": {"recipe", "recipes"}, "transcribe": {"out", "overwrite"}}
    assert flags ^ keywords == differences.get(name, set())


@pytest.mark.parametrize("keyword", ["treads", "placement", "techniques"])
def test_an_unknown_keyword_is_refused_as_in_any_call(keyword):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
        whisperq.load("model", **{keyword: 1})
