"""What is written, where, and what is never written over."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from command_line import cli
from helpers import TINY, babble, demo_rows, edit_json, slow, write_wav

import whisperq

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, pipes and links")


@pytest.fixture
def clip(tmp_path):
    return write_wav(tmp_path / "in.wav", babble(0))


@pytest.mark.parametrize("runtime", ["onnx", slow("torch"), slow("transformers")])
@pytest.mark.parametrize("saved", ["task", "forced_decoder_ids"])
def test_a_checkpoint_that_was_saved_to_translate_does(small_model, clip, tmp_path, caplog, runtime, saved):
    tuned = shutil.copytree(small_model, tmp_path / "tuned")
    ids = json.loads((tuned / "generation_config.json").read_text())
    forced = [[1, ids["lang_to_id"]["<|de|>"]], [2, ids["task_to_id"]["translate"]]]
    setting = {"task": "translate", "language": "german"} if saved == "task" else {saved: forced}
    edit_json(tuned / "generation_config.json", **setting)
    plain, model = whisperq.load(small_model, runtime), whisperq.load(tuned, runtime)
    translated, transcribed = (plain.transcribe(clip, "de", task=task).tokens for task in ("translate", None))
    assert model.transcribe(clip).tokens == translated != transcribed
    assert model.transcribe(clip, task="transcribe").tokens == transcribed
    assert model.checkpoint.vocabulary.prefix("de")[2] == ids["task_to_id"]["translate"]  # as in calibration
    assert caplog.text.count("saved to translate") == caplog.text.count("saved with the language 'de'") == 1


@posix
@pytest.mark.parametrize("name", ["only-copy.avi", "no-suffix", "notes.txt", "link.txt", "hard-link"])
def test_media_is_never_written_over(small_model, clip, tmp_path, name):
    out, other = tmp_path / name, write_wav(tmp_path / "other.wav", babble(1))
    {"link.txt": lambda: out.symlink_to(other), "hard-link": lambda: out.hardlink_to(clip)}.get(
        name, lambda: shutil.copy(other, out)
    )()
    before = out.read_bytes()
    done = cli("transcribe", small_model, clip, "--out", out, "--overwrite")
    assert done.returncode == 2 and name in done.stderr and out.read_bytes() == before


@posix
def test_a_link_and_a_pipe_are_written_through(tmp_path):
    arguments = "transcribe", TINY, demo_rows(1)[0][0], "--fold", 16, "--max-tokens", 2, "--overwrite", "--out"
    link, pipe, real = tmp_path / "link", tmp_path / "pipe", tmp_path / "real.txt"
    real.write_text("old")
    link.symlink_to(real)
    os.mkfifo(pipe)
    assert cli(*arguments, link).returncode == 1  # the text is cut off
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(pipe.read_bytes)
        assert cli(*arguments, pipe).returncode == 1
    assert link.is_symlink() and pipe.is_fifo() and read.result() == real.read_bytes() == b"The library\n"


def test_control_characters_do_not_reach_the_terminal(small_model, tmp_path):
    name = "a\x1b]0;title\x07\x9b.wav"
    write_wav(tmp_path / name, babble(0))
    (tmp_path / f"bad-{name}").write_text("no")
    runs = [
        cli("transcribe", small_model, tmp_path / name, tmp_path / f"bad-{name}", "--format", "json"),
        cli("transcribe", small_model, tmp_path / name),
        cli("inspect", tmp_path),
    ]
    assert not set("\x1b\x07\x9b") & set("".join(done.stdout + done.stderr for done in runs))
    assert json.loads(runs[0].stdout)["file"].endswith(name) and "bad-a\\u001b" in runs[0].stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "transcribe model a.wav --threads 100000",
        "explain model --threads 100000",
        "profile model --threads 100000",
        "evaluate model --data demo --out out --price-per-hour 1e308",
        "evaluate model --data demo --out out --until-decided --time-limit inf",
        "report out --max-wer-increase 1e308",
    ],
)
def test_an_absurd_number_is_refused_first(arguments, tmp_path):
    write_wav(tmp_path / "a.wav", babble(0))
    done = cli(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and f"{arguments.split()[-2]} must be at most" in done.stderr


@posix
@pytest.mark.parametrize("runtime", ["onnx", slow("torch"), slow("ctranslate2")])
def test_a_forked_child_exits(small_model, runtime):
    script = """
import os, signal, sys, whisperq
from whisperq.system.files import sample_clip
model = whisperq.load(*sys.argv[1:], threads=2)
before = model.transcribe(sample_clip(), "en").text
if not (child := os.fork()):
    signal.alarm(30)
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), model.transcribe(sample_clip(), "en").text == before)
"""
    done = subprocess.run([sys.executable, "-c", script, small_model, runtime], capture_output=True, text=True)
    assert done.stdout.split() == ["7", "True"], done.stderr
