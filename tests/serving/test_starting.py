import re
import shlex
import socket
import sys
import tomllib
from dataclasses import replace

import pytest
from command_line import cli
from helpers import ROOT, TINY, demo_rows, write_program
from served import served

import whisperq
from whisperq.checkpoint import Record
from whisperq.checkpoint.record import Evidence, Settings
from whisperq.commands.serve import PACKAGES
from whisperq.data.languages import NAMES, language_code
from whisperq.runtimes import RUNTIMES


@pytest.fixture
def unstarted(monkeypatch):
    """All of the command but the listening."""
    monkeypatch.setattr("whisperq.serving.listener.run", lambda *_: None)
    monkeypatch.delenv("WHISPERQ_API_KEY", raising=False)
    return lambda *words, **more: cli("serve", *words, "--port", 0, "--threads", 1, **more)


@pytest.mark.parametrize(
    "flags, problem",
    [
        (["--port", 70_000], "--port must be at most"),
        (["--host", ""], "--host is empty"),
        (["--max-queue", 0], "--max-queue must be above 0"),
        (["--max-upload-mb", "nan"], "--max-upload-mb must be above 0"),
        (["--port", 0, "--language", "fr"], "no language 'fr'"),
    ],
)
def test_bad_flags(small_model, flags, problem):
    done = cli("serve", small_model, *flags)
    assert done.returncode == 2 and problem in done.stderr


def test_a_taken_port_shows_before_the_model_is_looked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", "no/such/model", "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "Pass another --host or --port" in done.stderr


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_multipart", None)
    assert "pip install python-multipart\n" in cli("serve", "any").stderr


def test_a_server_beyond_loopback_needs_a_key_or_no_auth(unstarted, small_model):
    refused = unstarted(small_model, "--host", "0.0.0.0")
    assert refused.returncode == 2 and "Set a key in WHISPERQ_API_KEY, or pass --no-auth" in refused.stderr
    assert unstarted(small_model).returncode == unstarted(small_model, "--host", "0.0.0.0", "--no-auth").returncode == 0
    assert unstarted(small_model, "--host", "0.0.0.0", env={"WHISPERQ_API_KEY": "a"}).returncode == 0


def test_a_winner_is_served_as_it_was_measured_and_says_if_it_is_only_likely(small_model, unstarted, tmp_path):
    folder = whisperq.export(small_model, out=tmp_path / "best").folder
    facts = {"measured": "", "hardware": "", "deviations": [], "data_fingerprint": "", "metric": "wer", "budget": 0.5}
    for status in ("proven", "likely"):
        evidence = Evidence(row="float+fold8", status=status, batch_size=3, undecided="accuracy", **facts)
        replace(Record.read(folder), evidence=evidence, settings=Settings(techniques={"fold": 8})).rewrite(folder)
        done = unstarted(folder)
        assert done.returncode == 0 and "stored --fold 8" in done.stderr and "batches of up to 3" in done.stderr
        assert ("only likely" in done.stderr) == (status == "likely")


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.slow
def test_every_runtime_serves(name, small_model, tmp_path):
    """vLLM is a stand-in that writes digits."""
    stand_in = shlex.quote(str(ROOT / "tests/support/fake_vllm"))
    python = write_program(tmp_path / "python", f'PYTHONPATH={stand_in} exec {shlex.quote(sys.executable)} "$@"')
    model, word = ([small_model, "--runtime-python", python], r"\d") if name == "vllm" else ([TINY], "telescope")
    [(path, _)] = demo_rows(1)
    with served(*model, "--runtime", name, "--device", "cpu") as server:
        assert re.search(word, server.transcribe(path, response_format="verbose_json").segments[0].text)
        assert re.search(word, list(server.transcribe(path, language="en", stream=True))[-1].text)
        assert server.metric("model_info", runtime=name) == 1
    assert server.process.returncode == 0


def test_the_dockerfile_installs_the_servers_packages_as_the_project_declares_them():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [line for line in declared if line.startswith(PACKAGES)]
    assert len(wanted) == len(PACKAGES) and all(f'"{line}"' in (ROOT / "Dockerfile").read_text() for line in wanted)


def test_the_names_of_languages_are_whispers():
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    assert NAMES == LANGUAGES and {name: language_code(name) for name in TO_LANGUAGE_CODE} == TO_LANGUAGE_CODE
