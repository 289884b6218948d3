"""The jobs from end to end, with real worker processes."""

import json
import shutil
from itertools import groupby

import numpy as np
import pytest
from helpers import DEMO, TINY, cli, demo_audio, demo_rows, write_call, write_table, write_wav

import whisperq
from whisperq.evaluation.scoring import count_errors
from whisperq.runtimes import settings
from whisperq.runtimes.child import Child

ROW_FIELDS = (
    "name baseline runtime device scheme fold draft batch_size concurrency kernels deviations size_bytes "
    "peak_memory_bytes metric error_rate error_delta error_delta_ci latency_ms rtf ms_per_token rtfx stages_ms "
    "speedup speedup_ci total_speedup accuracy speed verdict reason"
).split()


def read_lines(folder):
    return [json.loads(line) for line in (folder / "clips.jsonl").read_text().splitlines()]


def test_compare_has_a_row_for_each_recipe_and_for_folding(tiny_run):
    rows = {row["name"]: row for row in tiny_run[2]["variants"]}
    assert [(name, row["baseline"], row["kernels"]) for name, row in rows.items()] == [
        ("float", None, "native"),
        ("w8a8", "float", "native"),
        ("w4a16", "float", "native"),
        ("fp8", "float", "emulated"),
        ("float+fold16", "float", "native"),
        ("w8a8+fold16", "float+fold16", "native"),
        ("w4a16+fold16", "float+fold16", "native"),
    ]
    assert all(set(ROW_FIELDS) <= set(row) and row["error_rate"] < 20 for row in rows.values())
    assert rows["fp8"]["speedup"] is None and "int8 head" in rows["w8a8"]["deviations"]
    assert rows["w8a8"]["accuracy"] != "holds"  # 6 clips


def test_compare_prints_results_and_progress_apart(tiny_run):
    out, done, report = tiny_run
    assert "Recommendation:" in done.stdout and "w8a8+fold16" in done.stdout
    assert "Quantizing" in done.stderr and "Quantizing" not in done.stdout
    assert report["data"]["synthetic"] and "synthetic" in done.stdout and "synthetic" in (out / "report.md").read_text()


def test_figures_derive_from_the_lines(tiny_run):
    out, _, report = tiny_run
    lines, row = read_lines(out), report["variants"][2]
    assert len(lines) == len({(line["variant"], line["clip"]) for line in lines}) == 7 * 6
    ours, floats = ([line for line in lines if line["variant"] == name] for name in ("w4a16", "float"))
    counts = [count_errors(line["reference"], line["text"], "en") for line in ours]
    assert row["error_rate"] == pytest.approx(100 * sum(c.errors for c in counts) / sum(c.words for c in counts))
    before, after = (np.mean([line["latency_ms"] for line in part]) for part in (floats, ours))
    assert (row["latency_ms"]["mean"], row["speedup"]) == pytest.approx((after, before / after))
    assert sum(row["stages_ms"].values()) == pytest.approx(after)


def test_variants_take_turns_in_rounds(tiny_run):
    timed = [line for line in read_lines(tiny_run[0]) if line["latency_ms"]]
    turns = [[line["variant"] for line in turn] for _, turn in groupby(timed, lambda line: line["clip"])]
    assert [len(turn) for turn in turns] == [6] * 6
    assert len({turn[0] for turn in turns}) > 2
    assert {line["round"] for line in timed} == set(range(5))


def test_a_model_against_itself_fails_the_gate(small_model, tmp_path):
    done = cli(
        "evaluate", small_model, small_model, "--data", "demo", "--limit", 3, "--out", tmp_path, "--require", "pays-off"
    )
    assert done.returncode == 3, done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["variants"][1]["verdict"] == "no-gain"


def test_each_batch_size_gets_its_own_rows_and_recommendation(small_model, small_w8a8, tmp_path):
    report = whisperq.evaluate(small_model, [f"q={small_w8a8}"], data="demo", limit=4, batch_size=[1, 2], out=tmp_path)
    found = [(row.name, row.baseline, row.batch_size) for row in report.variants]
    assert found == [("float", None, 1), ("q", "float", 1), ("float@2", None, 2), ("q@2", "float@2", 2)]
    assert [choice.batch_size for choice in report.choices] == [1, 2]
    lines = [line for line in report.lines if line.variant == "q@2"]
    wall = sum({line.call: line.latency_ms for line in lines}.values())
    assert report["q@2"].rtfx == pytest.approx(1000 * sum(line.seconds for line in lines) / wall, rel=1e-3)
    by_length = [line.call for line in sorted(lines, key=lambda line: line.seconds)]
    assert by_length[0] == by_length[1] != by_length[2] == by_length[3]


def test_a_candidate_in_another_runtime_meets_float_in_that_runtime(small_model, small_w8a8, tmp_path):
    report = whisperq.evaluate(small_model, f"q={small_w8a8},runtime=transformers", data="demo", limit=1, out=tmp_path)
    assert [(row.name, row.runtime, row.kernels, row.baseline) for row in report.variants[1:]] == [
        ("float-transformers", "transformers", "native", "float"),
        ("q", "transformers", "emulated", "float-transformers"),
    ]
    # torch alone is over 100 MB. The onnx worker must not be charged for it, nor for this process.
    assert report["float"].peak_memory_bytes < report["float-transformers"].peak_memory_bytes - 100e6


def test_untranscribed_calls_are_compared_in_the_same_windows(tiny_run, tmp_path):
    write_call(tmp_path / "calls" / "call.wav", demo_audio(8))
    report = whisperq.evaluate(TINY, tiny_run[0] / "w8a8", data=tmp_path / "calls", out=tmp_path / "out")
    windows = [sorted(line.clip for line in report.lines if line.variant == name) for name in ("float", "w8a8")]
    assert windows[0] == windows[1] and len(windows[0]) == 2
    assert (report["w8a8"].metric, report["float"].error_rate) == ("disagreement", 0)
    assert report["w8a8"].error_rate < 15


def test_text_on_silence_is_counted(tmp_path):
    path, text = demo_rows(1)[0]
    write_wav(tmp_path / "quiet.wav", np.zeros(32_000))
    write_table(tmp_path / "m.csv", ["file_name", "text"], [[path, text], ["quiet.wav", ""]])
    row = whisperq.evaluate(TINY, data=tmp_path / "m.csv", language="en", out=tmp_path / "out")["float"]
    assert row.failures.invented_on_silence == 1 and row.error_rate > 0  # tiny hears "you"


def test_evaluating_on_the_calibration_audio_is_called_out(small_model, small_w8a8, tmp_path):
    report = whisperq.evaluate(small_model, small_w8a8, data=DEMO / "calibration", batch_size=16, out=tmp_path)
    assert any("was calibrated on 2 of these recordings" in note for note in report.notes)


def test_a_rerun_keeps_a_finished_report_and_reuses_whole_checkpoints(small_model, small_w8a8, tmp_path):
    def compare(**changes):
        arguments = {"data": "demo", "calibration": "demo", "samples": 2, "limit": 1, "fold": 0, "recipes": "w8a8"}
        return whisperq.compare(small_model, out=tmp_path, **arguments | changes)

    weights = shutil.copytree(small_w8a8, tmp_path / "w8a8") / "model.safetensors"
    made = weights.stat().st_ino
    with pytest.raises(whisperq.InputError, match="w8a8 already exists"):
        compare(samples=3)
    assert [row.name for row in compare().variants] == ["float", "w8a8"]
    assert weights.stat().st_ino == made
    with pytest.raises(whisperq.InputError, match="already holds a report"):
        compare()


def test_the_cpu_is_not_timed_beside_a_gpu_unless_asked(small_model, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "gpu_name", lambda *_: "NVIDIA H100")
    with pytest.raises(whisperq.InputError, match=r"H100.*--device cpu"):
        whisperq.evaluate(small_model, data="demo", limit=1, runtime="onnx", out=tmp_path)
    assert whisperq.evaluate(small_model, data="demo", limit=1, device="cpu", out=tmp_path)["float"].device == "cpu"


def test_a_dead_worker_is_named():
    child = Child("w8a8", ["sh", "-c", "kill -9 $$"])
    with pytest.raises(whisperq.WhisperqError, match=r"w8a8 died.*memory"):
        child.ask({})
    child.close()
