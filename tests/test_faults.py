"""Bad audio, kills, full disks, two runs at once, and inputs past the limits."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import babble, cli, edit_json, scores, write_clips, write_wav

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.checkpoint.card import read_card
from whisperq.data.files import load_audio, stream_audio
from whisperq.evaluation.ledger import Ledger
from whisperq.files import write_record
from whisperq.staging import scratch_folder, sole_writer, staged_folder


def wav_header(samples, rate=16_000, tag=1, bits=16):
    size = samples * bits // 8
    return struct.pack(
        "<4sI8sIHHIIHH4sI",
        b"RIFF",
        36 + size,
        b"WAVEfmt ",
        16,
        tag,
        1,
        rate,
        rate * bits // 8,
        bits // 8,
        bits,
        b"data",
        size,
    )


def test_bad_audio_is_listed_first_and_can_be_skipped(small_model, small_w8a8, tmp_path):
    data = write_clips(tmp_path / "data", 6)
    (data / "0.wav").unlink()
    (data / "1.wav").write_bytes(b"")
    (data / "2.wav").write_bytes(b"RIFF and nothing of use")
    (data / "3.wav").write_bytes(wav_header(8000, tag=3, bits=32) + np.full(8000, np.nan, "<f4").tobytes())
    arguments = ["evaluate", small_model, small_w8a8, "--data", data, "--out", tmp_path / "out"]
    refused = cli(*arguments)
    assert refused.returncode == 2 and all(f"{at}.wav" in refused.stderr for at in range(4))
    assert "NaN" in refused.stderr and "--skip-bad" in refused.stderr and not (tmp_path / "out").exists()
    assert "4 recording(s) could not be used" in cli(*arguments, "--skip-bad").stdout
    assert json.loads((tmp_path / "out" / "report.json").read_text())["data"]["skipped"] == 4
    assert set(scores(tmp_path / "out")) == {(name, f"{at}.wav") for name in ("float", "w8a8") for at in (4, 5)}


def start(*arguments):
    command = [sys.executable, "-m", "whisperq", *map(str, arguments)]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job hands down an ignored one
    try:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, **pipes, text=True, start_new_session=True)
    finally:
        signal.signal(signal.SIGINT, before)


def wait_for(process, ready):
    while not ready():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def test_one_command_goes_on_after_every_kind_of_stop(small_model, small_w8a8, tmp_path):
    data, out = write_clips(tmp_path / "data", 10), tmp_path / "out"
    arguments = ["evaluate", small_model, small_w8a8, "--data", data, "--out", out]
    journal = out / "clips.jsonl"

    def kill_a_worker(process):
        for worker in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            os.kill(int(worker), signal.SIGKILL)

    stops = [
        (lambda process: os.killpg(process.pid, signal.SIGINT), 130),
        (lambda process: process.kill(), -9),
        (kill_a_worker, 1),
    ]
    for step, (stop, status) in enumerate(stops[: 3 if sys.platform == "linux" else 2]):
        process = start(*arguments)
        wait_for(process, lambda step=step: journal.is_file() and journal.read_bytes().count(b"\n") >= 2 + 4 * step)
        stop(process)
        said = process.communicate()[1]
        assert "Traceback" not in said and process.returncode == status
        assert status < 0 or "goes on from there" in said
    kept = journal.read_text().splitlines()[:8]
    journal.write_text(journal.read_text() + '{"format_version": 1, "vari')
    assert not (out / "report.json").exists()
    said = cli(*arguments).stderr
    assert "Resuming" in said and "goes on from there" not in said
    assert journal.read_text().splitlines()[:8] == kept and not (out / "unfinished.json").exists()
    whole = whisperq.evaluate(small_model, small_w8a8, data=data, out=tmp_path / "whole")
    resumed = whisperq.report(out).runs[0]
    assert scores(out) == scores(tmp_path / "whole")
    assert [(row.error_delta_ci, row.kl_millinats) for row in resumed.variants] == [
        (row.error_delta_ci, row.kl_millinats) for row in whole.variants
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_signal_is_lost_while_audio_is_decoded(tmp_path, number):
    path, handled = write_wav(tmp_path / "a.wav", babble(0, 60)), []

    def stop(*_):
        handled.append(number)
        raise SystemExit

    def decode_until_signalled(timer):
        timer.start()
        while not handled:
            load_audio(path)

    before = signal.signal(number, stop)
    try:
        for milliseconds in range(5, 45):  # PyAV alone loses about one in five
            timer = threading.Timer(milliseconds / 1000, os.kill, (os.getpid(), number))
            with pytest.raises(SystemExit):
                decode_until_signalled(timer)
            timer.join()
            handled.clear()
        pieces = stream_audio(path)
        assert len(next(pieces)) and signal.getsignal(number) is stop
    finally:
        signal.signal(number, before)


@pytest.fixture
def stop_after_one_line(monkeypatch):
    note = Ledger.note

    def once(*arguments, **options):
        note(*arguments, **options)
        raise KeyboardInterrupt

    def stopped(job):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Ledger, "note", once)
            job()

    return stopped


def test_changed_inputs_are_noticed(small_model, tmp_path, stop_after_one_line):
    data, model = write_clips(tmp_path / "data", 2), shutil.copytree(small_model, tmp_path / "model")

    def run(**options):
        return whisperq.evaluate(model, data=data, out=tmp_path / "out", **options)

    stop_after_one_line(run)
    with pytest.raises(whisperq.InputError, match=r"changed since: the settings\."):
        run(fold=4)
    write_wav(data / "0.wav", babble(9))
    edit_json(model / "generation_config.json", suppress_tokens=[])
    with pytest.raises(whisperq.InputError, match=r"changed since: the models, the audio or its transcripts\."):
        run()
    assert len(run(overwrite=True).lines) == 2


def test_compare_resumes_without_quantizing_again(small_model, tmp_path, stop_after_one_line, monkeypatch):
    def run():
        options = {"recipes": ["rtn-w8a8", "auto"], "calibration": "demo", "samples": 1, "fold": 0, "overwrite": True}
        return whisperq.compare(small_model, data="demo", limit=1, out=tmp_path, **options)

    stop_after_one_line(run)
    for name in ("make_checkpoint", "search"):
        monkeypatch.setattr(sys.modules["whisperq.compare"], name, None)
    assert len(run().lines) == 3


def test_a_full_disk_leaves_nothing_that_looks_whole(small_model, tmp_path):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = [sys.executable, "-m", "whisperq", "quantize", small_model, "--recipe", "fp8", "--out", tmp_path / "q"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=little_room)
    assert done.returncode == 1 and "Free some space" in done.stderr.splitlines()[-1], done.stderr
    assert not list(tmp_path.iterdir())


KILLED_AT_A_RENAME = """
import os, sys
from pathlib import Path
from whisperq.files import write_record
from whisperq.staging import staged_folder

left, rename = int(sys.argv[2]), os.rename
def counted(*paths):
    global left
    left = left - 1 if left else os._exit(9)
    rename(*paths)
os.rename = counted
with staged_folder(Path(sys.argv[1])) as stage:
    (stage / "weights").write_text("second")
    write_record(stage, "checkpoint", {})
"""


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_while_replacing_loses_nothing(tmp_path, renames):
    def make(text):
        with staged_folder(out) as stage:
            (stage / "weights").write_text(text)
            write_record(stage, "checkpoint", {})

    out = tmp_path / "out"
    make("first")
    (out / "notes.txt").write_text("mine")
    assert subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, out, str(renames)]).returncode == 9
    assert not out.exists() or (out / "weights").read_text() in ("first", "second")
    make("third")
    assert [(out / name).read_text() for name in ("weights", "notes.txt")] == ["third", "mine"]
    assert list(tmp_path.iterdir()) == [out]


def test_a_killed_runs_scratch_is_cleared_and_a_live_ones_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dead, strangers = (
        write_wav(tmp_path / name / "a.wav", babble(0)) for name in ("whisperq-scratch-0a1b2c3d", "mine")
    )
    with scratch_folder() as live:
        (live / "clip").touch()
        with scratch_folder():
            assert (live / "clip").exists() and strangers.exists() and not dead.parent.exists()
    assert list(tmp_path.iterdir()) == [strangers.parent]


@pytest.mark.parametrize(
    ("job", "option"),
    [("evaluate", "data"), ("compare", "data"), ("compare", "calibration"), ("quantize", "calibration")],
)
def test_a_slip_in_the_datas_name_is_refused_before_the_model_is_fetched(tmp_path, job, option):
    sources = ({} if job == "quantize" else {"data": "demo"}) | {option: "dem0"}
    with pytest.raises(whisperq.InputError, match="data 'dem0' does not exist"):
        getattr(whisperq, job)(tmp_path / "no-model", out=tmp_path / "out", **sources)


def test_a_folder_named_like_a_built_in_source_is_pointed_out(tmp_path):
    write_clips(tmp_path / "demo", 1)
    assert "write ./demo" in cli("inspect", "demo", "--limit", 1, cwd=tmp_path).stderr
    own = cli("inspect", "./demo", "--format", "json", cwd=tmp_path)
    assert json.loads(own.stdout)["text"] == "clip 0" and "warning" not in own.stderr


def test_a_second_run_on_one_folder_is_turned_away(small_model, tmp_path):
    with sole_writer(tmp_path / "report"), staged_folder(tmp_path / "export"):
        for arguments in (
            ["evaluate", "--data", "demo", "--out", "report"],
            ["export", "--to", "onnx", "--out", "export"],
        ):
            done = cli(*arguments, small_model, cwd=tmp_path)
            assert done.returncode == 2 and "Another whisperq run is writing" in done.stderr


def test_two_runs_share_a_new_cache(small_w8a8, tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPERQ_CACHE", str(tmp_path / "cache"))
    runs = [start("transcribe", small_w8a8, write_wav(tmp_path / f"{at}.wav", babble(0))) for at in range(3)]
    assert len({run.communicate()[0] for run in runs}) == 1 and [run.returncode for run in runs] == [0] * 3
    assert len(list((tmp_path / "cache" / "onnx").iterdir())) == 1


def test_json_is_utf8_in_any_locale(tmp_path):
    write_wav(tmp_path / "a.wav", babble(0)).with_suffix(".txt").write_text("Café 中", encoding="utf-8")
    done = cli("inspect", tmp_path, "--format", "json", env={"PYTHONIOENCODING": "ascii"})
    assert json.loads(done.stdout)["text"] == "Café 中"


def test_overwrite_never_takes_an_input(small_model, small_w8a8, tmp_path):
    out = shutil.copytree(small_w8a8, tmp_path / "q")
    for given in ({"recipe": out / "recipe.yaml"}, {"calibration": write_clips(out / "audio", 1)}):
        with pytest.raises(whisperq.InputError, match="own input"):
            whisperq.quantize(small_model, out=out, overwrite=True, **given)
    for target in (out / "config.json", write_wav(tmp_path / "other.wav", babble(0))):
        assert "never replaced" in cli("transcribe", out, out / "audio/0.wav", "--out", target, "--overwrite").stderr


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{at}: &a{at} [*a{at - 1}, *a{at - 1}]\n" for at in range(1, 60))


@pytest.mark.parametrize(
    "text", ["[" * 5000, ALIASES, "a: &a [*a]", "#" * 1_000_001], ids=["deep", "wide", "endless", "long"]
)
def test_yaml_past_the_limits(small_model, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(whisperq.InputError, match="limit"):
        whisperq.quantize(small_model, tmp_path / "r.yaml", out=tmp_path / "q")
    (tmp_path / "README.md").write_text(f"---\nlicense: mit\n{text}\n---\n")
    assert read_card(tmp_path) == {}


@pytest.mark.parametrize("change", [{"encoder_layers": 10**9}, {"d_model": 10**6}, {"max_target_positions": 10**9}])
def test_dimensions_past_the_limits(small_model, tmp_path, change):
    edit_json(shutil.copytree(small_model, tmp_path / "m") / "config.json", **change)
    with pytest.raises(whisperq.InputError, match="over the limit"):
        open_checkpoint(tmp_path / "m")


@pytest.mark.parametrize(("samples", "rate"), [(49 * 3600 * 1000, 1000), (10_000, 1)])
def test_audio_past_the_limits(tmp_path, samples, rate):
    (tmp_path / "a.wav").write_bytes(wav_header(samples, rate))
    os.truncate(tmp_path / "a.wav", 44 + 2 * samples)  # sparse
    with pytest.raises(whisperq.InputError, match="limit"):
        load_audio(tmp_path / "a.wav")


def test_a_manifest_past_the_limit(tmp_path):
    (tmp_path / "m.csv").touch()
    os.truncate(tmp_path / "m.csv", 4_000_000_001)
    with pytest.raises(whisperq.InputError, match="the limit is 4,000 MB"):
        whisperq.inspect(tmp_path / "m.csv")
