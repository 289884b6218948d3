import psutil
import pytest
from made_up import baseline, judged, lead, variant

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.techniques import just
from whisperq.evaluation.plan import parse_variant, place_all, plan_rows
from whisperq.evaluation.results import Trial
from whisperq.evaluation.screening import chosen
from whisperq.options import Placement
from whisperq.runtimes import Variant, placing


@pytest.mark.real_workers
def test_each_batch_size_gets_its_own_rows_and_recommendation(small_model, small_w8a8, tmp_path):
    report = whisperq.evaluate(small_model, [f"q={small_w8a8}"], data="demo", limit=4, batch_size=[1, 2], out=tmp_path)
    found = [(row.name, row.baseline, row.batch_size) for row in report.variants]
    assert found == [("float", None, 1), ("q", "float", 1), ("float@2", None, 2), ("q@2", "float@2", 2)]
    assert [choice.batch_size for choice in report.choices] == [1, 2]
    lines = [line for line in report.lines if line.variant == "q@2"]
    wall = sum({line.call: line.latency_ms for line in lines}.values())
    assert report["q@2"].rtfx == pytest.approx(1000 * sum(line.seconds for line in lines) / wall, rel=1e-3)
    # This process holds torch, which is over 100 MB. A worker must not be charged for its parent.
    assert report["float"].peak_memory_bytes < psutil.Process().memory_info().rss - 100e6
    by_length = [line.call for line in sorted(lines, key=lambda line: line.seconds)]
    assert by_length[0] == by_length[1] != by_length[2] == by_length[3]


def test_a_candidate_in_another_runtime_meets_float_in_that_runtime(small_model, small_w8a8):
    models = [parse_variant(model) for model in (small_model, f"q={small_w8a8},runtime=transformers")]
    assert [
        (row.name, row.runtime, row.timed, row.baseline) for row in plan_rows(place_all(models, [], Placement()))
    ] == [
        ("float", "onnx", True, None),
        ("float-transformers", "transformers", True, "float"),
        ("q", "transformers", False, "float-transformers"),
    ]


@pytest.mark.slow
@pytest.mark.real_workers
def test_a_worker_is_not_charged_for_anothers_libraries(small_model, small_w8a8, tmp_path):
    report = whisperq.evaluate(small_model, f"q={small_w8a8},runtime=transformers", data="demo", limit=1, out=tmp_path)
    assert [row.kernels for row in report.variants] == ["native", "native", "emulated"]
    assert report["float"].peak_memory_bytes < report["float-transformers"].peak_memory_bytes - 100e6  # torch


def test_the_cpu_is_not_timed_beside_a_gpu_unless_asked(small_model, tmp_path, monkeypatch):
    monkeypatch.setattr(placing, "gpu_name", lambda *_: "NVIDIA H100")
    with pytest.raises(whisperq.InputError, match=r"H100.*--device cpu"):
        whisperq.evaluate(small_model, data="demo", limit=1, runtime="onnx", out=tmp_path)
    assert whisperq.evaluate(small_model, data="demo", limit=1, device="cpu", out=tmp_path)["float"].device == "cpu"


def test_beams_and_voice_detection_go_on_top_of_every_row_but_plain_float(small_model, small_w8a8):
    techniques = just(fold=16, beam_size=5, vad=True)
    models = [Variant(open_checkpoint(model), techniques=techniques) for model in (small_model, small_w8a8)]
    assert [(row.name, row.baseline) for row in plan_rows(place_all(models, [], Placement()))] == [
        ("float", None),
        ("float+beam5+vad", "float"),
        ("w8a8+beam5+vad", "float+beam5+vad"),
        ("float+fold16+beam5+vad", "float+beam5+vad"),
        ("w8a8+fold16+beam5+vad", "float+fold16+beam5+vad"),
    ]


def test_what_beams_cost_is_in_no_other_factor():
    beams = {"techniques": {"beam_size": 5}}
    searched = baseline("float+beam5", decoder=500, baseline="float", **beams)
    report = judged(baseline(), searched, variant("q+beam5", 100, 400, baseline="float+beam5", **beams), clips=320)
    assert report["q+beam5"].speedup == pytest.approx(1.6, rel=0.01) and report["q+beam5"].total_speedup < 1
    assert "Use q+beam5: 1.6x as fast as float+beam5" in lead(report)  # the user asked for beams


def test_screening_keeps_each_models_fastest_settings_that_stay_near_float(small_model, small_w8a8):
    models = [Variant(open_checkpoint(model), techniques=just(fold=16)) for model in (small_model, small_w8a8)]
    rows = plan_rows(place_all(models, [], Placement()))

    def places(*trials):
        found = chosen(rows, [Trial(row.name, *trial) for row, trial in zip(rows, trials, strict=True)], 0.5)
        return {row.name: row.place for row in found}

    assert places((0, 400), (2, 200), (1, 200), (3, 100)) == {"float": None, "float+fold16": None, "w8a8+fold16": 1}
    assert places((0, 400), (2, 200), (30, 200), (30, 100)) == {"float": None, "w8a8": 1}
    assert places((0, 400), (2, 200), (1, 400), (3, 195)) == {"float": None, "w8a8": 1}
    assert places((0, 400), (2, 400), (1, 200), (3, 200)) == {"float": None, "float+fold16": 1, "w8a8+fold16": 2}
