import pytest

import whisperq
from whisperq.runtimes import placing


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


def test_the_cpu_is_not_timed_beside_a_gpu_unless_asked(small_model, tmp_path, monkeypatch):
    monkeypatch.setattr(placing, "gpu_name", lambda *_: "NVIDIA H100")
    with pytest.raises(whisperq.InputError, match=r"H100.*--device cpu"):
        whisperq.evaluate(small_model, data="demo", limit=1, runtime="onnx", out=tmp_path)
    assert whisperq.evaluate(small_model, data="demo", limit=1, device="cpu", out=tmp_path)["float"].device == "cpu"
