import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from command_line import cli, start
from helpers import babble, edit_json, scores, write_clips, write_wav

import whisperq
from whisperq.evaluation.journal import Journal
from whisperq.quantization.build import Quantizer
from whisperq.quantization.search.auto import AutoRecipe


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


@pytest.fixture
def stop_after_one_line(monkeypatch):
    add = Journal.add

    def once(*arguments, **options):
        add(*arguments, **options)
        raise KeyboardInterrupt

    def stopped(job):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Journal, "add", once)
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
    monkeypatch.setattr(Quantizer, "build", None)
    monkeypatch.setattr(AutoRecipe, "_search", None)
    assert len(run().lines) == 3
