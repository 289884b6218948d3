import json
from itertools import groupby

import numpy as np
import pytest
from helpers import write_clips

import whisperq
from whisperq.evaluation import runner
from whisperq.runtimes.server.client import time_covered
from whisperq.scoring.error_counts import count_errors


def read_lines(folder):
    return [json.loads(line) for line in (folder / "clips.jsonl").read_text().splitlines()]


def test_figures_derive_from_the_lines(tiny_run):
    out, _, report = tiny_run
    lines, row = read_lines(out), next(row for row in report["variants"] if row["scheme"] == "w4a16")
    assert len(lines) == len({(line["variant"], line["clip"]) for line in lines}) == 3 * len(report["variants"])
    ours, floats = ([line for line in lines if line["variant"] == name] for name in (row["name"], row["baseline"]))
    counts = [count_errors(line["reference"], line["text"], "en") for line in ours]
    assert row["error_rate"] == pytest.approx(100 * sum(c.errors for c in counts) / sum(c.words for c in counts))
    before, after = (np.mean([line["latency_ms"] for line in part]) for part in (floats, ours))
    assert (row["latency_ms"]["mean"], row["speedup"]) == pytest.approx((after, before / after))
    assert sum(row["stages_ms"].values()) == pytest.approx(after)


def test_variants_take_turns_in_rounds(quantized, tmp_path):
    whisperq.evaluate(*quantized.values(), data=write_clips(tmp_path / "data", 6), out=tmp_path / "out")
    timed = [line for line in read_lines(tmp_path / "out") if line["latency_ms"]]
    turns = [[line["variant"] for line in turn] for _, turn in groupby(timed, lambda line: line["clip"])]
    assert [len(turn) for turn in turns] == [3] * 6  # fp8 is emulated, and takes no turn
    assert len({turn[0] for turn in turns}) > 2
    assert {line["round"] for line in timed} == set(range(5))


def test_waits_between_requests_are_not_wall_time():
    assert time_covered([(0, 2), (1, 3), (1.5, 2), (10, 11)]) == 4


def test_variants_that_alternate_still_meet_on_every_clip(small_model, small_w8a8, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(runner, "free_memory_bytes", lambda device: 1)
    report = whisperq.evaluate(small_model, small_w8a8, data="demo", limit=2, out=tmp_path)
    assert len({(line.variant, line.clip) for line in report.lines}) == 4 and report["w8a8"].speedup_ci
    assert "alternate by round" in caplog.text
