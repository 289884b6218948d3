"""The accuracy pass on a real Ray, started on this machine."""

import json
import os
import socket
from dataclasses import replace

import pytest
from command_line import cli
from helpers import scores, write_clips

import whisperq
from whisperq.evaluation.ray import cluster
from whisperq.evaluation.ray.worker import ModelFiles

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def alone(quantized, tmp_path_factory):
    """(models, data, the folder of a run in one process)"""
    folder = tmp_path_factory.mktemp("alone")
    models, data = [quantized[name] for name in ("float", "w8a8", "fp8")], write_clips(folder / "data", 12)
    whisperq.evaluate(*models, data=data, batch_size=2, out=folder / "out")
    return models, data, folder / "out"


def test_the_scores_are_the_same_despite_a_killed_worker_and_missing_files(alone, tmp_path, monkeypatch):
    models, data, expected = alone
    receive, load = cluster._Pool._receive, cluster._Pool._load
    finished, workers, sent = [], set(), []

    def kill_midway(pool, reply, waiting, idle):
        finished.append(done := receive(pool, reply, waiting, idle))
        if done and sum(finished) == 2:
            idle[-1].__ray_call__.remote(lambda _: os.kill(os.getpid(), 9))
        return done

    def counted(pool, worker, send=False):
        workers.add(worker)
        sent.append(send)
        load(pool, worker, send)

    monkeypatch.setattr(cluster, "default_threads", lambda: 1)
    monkeypatch.setattr(cluster._Pool, "_receive", kill_midway)
    monkeypatch.setattr(cluster._Pool, "_load", counted)
    monkeypatch.setattr(
        ModelFiles, "__getstate__", lambda parcel: vars(replace(parcel, folder="/not/there")), raising=False
    )
    done = cli("evaluate", *models, "--data", data, "--batch-size", 2, "--ray", "local", "--out", tmp_path)
    assert done.returncode == 0 and "died. Another takes over" in done.stderr, done.stderr
    assert scores(tmp_path) == scores(expected)
    found, wanted = (json.loads((out / "report.json").read_text())["variants"] for out in (tmp_path, expected))
    assert [row["error_delta_ci"] for row in found] == [row["error_delta_ci"] for row in wanted]
    assert [row["timed_clips"] for row in found] == [4, 4, 0] and found[1]["speedup_ci"]
    assert "Times come from 4 of the 12 clips" in (tmp_path / "report.md").read_text()
    assert (len(workers), sum(sent), len(sent)) == (4, 3, 7)  # each model is sent once, and loaded once by each


def test_a_cluster_that_is_not_there_is_named_first(small_model, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(whisperq.InputError, match="Cannot reach Ray"):
            whisperq.evaluate(
                small_model, data="demo", ray=f"127.0.0.1:{closed.getsockname()[1]}", out=tmp_path / "out"
            )
    assert not list(tmp_path.iterdir())
