import json
import shutil

import pytest
from command_line import cli
from helpers import DEMO, TINY, babble, scores, write_recipe, write_wav

import whisperq
from whisperq.errors import BrokenCheckpointError
from whisperq.quantization.check import Checker

ROW_FIELDS = (
    "name baseline runtime device scheme techniques batch_size concurrency kernels deviations size_bytes "
    "peak_memory_bytes standard_error_rate error_rate error_delta error_delta_ci latency_ms rtf ms_per_token rtfx "
    "stages_ms speedup speedup_ci total_speedup accuracy speed verdict"
).split()


def test_compare_gives_auto_a_row(small_model, tmp_path):
    report = whisperq.compare(
        small_model, recipes=["auto"], calibration="demo", samples=1, data="demo", limit=1, fold=0, out=tmp_path / "o"
    )
    assert [row.name for row in report.variants] == ["float", "auto"]


def test_compare_tries_folding_and_merging_and_tests_each_recipe_once(tiny_run):
    rows, tried = ({each["name"]: each for each in tiny_run[2][part]} for part in ("variants", "screening"))
    folded = [f"{name}+fold16" for name in ("float", "w8a8", "w4a16")]
    assert list(tried) == ["float", "w8a8", "w4a16", "fp8", *folded, "float+fold16+merge50", "w8a8+fold16+merge50"]
    tested = sorted((row for row in rows.values() if row["candidate"]), key=lambda row: row["place"])
    assert [row["scheme"] for row in tested] == ["w8a8", "w4a16", "fp8"]
    assert all(rows[row["baseline"]]["techniques"] == row["techniques"] for row in tested)
    assert all(row["kl_millinats"] == tried[row["name"]]["kl_millinats"] > 0 for row in tested)
    assert all(set(ROW_FIELDS) <= set(row) and row["error_rate"] < 20 for row in rows.values())
    assert rows["fp8"]["speedup"] is None and "int8 head" in tested[0]["deviations"]
    assert tested[0]["accuracy"] != "holds"  # 3 clips
    assert tested[1]["size_bytes"] < 0.6 * (tiny_run[0] / "w4a16" / "model.safetensors").stat().st_size  # as it ships


def test_data_in_another_language_is_shared_with_calibration_untranscribed_first(small_model, tmp_path, caplog):
    caplog.set_level("INFO")
    rows = [[write_wav(tmp_path / f"{at}.wav", babble(at, 29)).name, "wort" if at < 3 else None] for at in range(4)]
    (data := tmp_path / "m.jsonl").write_text(
        "\n".join(json.dumps({"audio": name, "text": text}) for name, text in rows)
    )
    report = whisperq.compare(small_model, data=data, language="de", recipes="w8a8", samples=1, out=tmp_path / "out")
    assert "The data is not English" in caplog.text and (report.scoring.clips, report.data.clips) == (3, 3)
    assert [each.name for each in report.screening] == ["float", "w8a8", "float+merge50", "w8a8+merge50"]  # no folding


def test_compare_prints_results_and_progress_apart(tiny_run):
    out, done, report = tiny_run
    assert "  whisperq " in done.stdout and "w8a8" in done.stdout
    assert "Plan: float, w8a8, w4a16, fp8, on" in done.stderr and "too little to prove" in done.stderr
    assert "Plan" not in done.stdout and len(done.stdout.partition("\n\n")[0].split()) <= 50
    assert report["data"]["synthetic"] and "synthetic" in done.stdout and "synthetic" in (out / "report.md").read_text()


def test_best_gives_the_text_that_was_scored(tiny_run, tmp_path):
    out, done, report = tiny_run
    row = report["choices"][0]["suggested"] or "float"
    scored = {clip: line["text"] for (name, clip), line in scores(out).items() if name == row}
    model = whisperq.load(shutil.copytree(out / "best", tmp_path / "moved"))
    assert {clip: model.transcribe(DEMO / "evaluation" / clip).text for clip in scored} == scored != {}
    assert model.checkpoint.record.evidence.row == row and f"whisperq serve {out / 'best'}" in done.stdout


def test_a_broken_checkpoint_costs_only_its_own_row(small_model, small_w8a8, tmp_path, monkeypatch):
    def broken(*_):
        raise BrokenCheckpointError("It writes nothing.")

    monkeypatch.setattr(Checker, "check", broken)
    shutil.copytree(small_w8a8, tmp_path / "w8a8")
    arguments = "--recipe fp8 --recipe w8a8 --calibration demo --samples 2 --data demo --limit 1 --fold 0".split()
    done = cli("compare", small_model, *arguments, "--require", "holds", "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert [row["name"] for row in report["variants"]] == ["float", "w8a8"] and not (tmp_path / "fp8").exists()
    assert report["dropped"] == {"fp8": "It writes nothing."} and "fp8 has no row" in " ".join(done.stdout.split())
    assert done.returncode == 3 and "fp8 (broken)" in done.stderr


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


def test_a_float_layer_is_not_rounded_unasked(small_model, tmp_path):
    recipe = write_recipe(tmp_path / "some.yaml", scheme="W8A8", targets=["re:.*fc1$"])
    with pytest.raises(whisperq.InputError, match=r"cannot hold the recipe some.*onnx or executorch"):
        whisperq.compare(small_model, recipes=recipe, runtime="ctranslate2", data="demo", out=tmp_path / "out")


@pytest.mark.slow
def test_compare_holds_each_runtime_against_its_own_float(tiny_run, tmp_path):
    others = ["ctranslate2", "ggml"]
    for recipe in ("w8a8", "fp8"):
        shutil.copytree(tiny_run[0] / recipe, tmp_path / recipe)
    arguments = [*"--calibration demo --samples 8 --data demo --limit 1 --fold 0 --out".split(), tmp_path]
    runtimes = ",".join(["onnx", *others])
    done = cli("compare", TINY, "--runtime", runtimes, "--recipe", "w8a8", "--recipe", "fp8", *arguments)
    assert done.returncode == 0 and "fp8 has no row in ctranslate2" in done.stderr, done.stderr
    rows = {row["name"]: row for row in json.loads((tmp_path / "report.json").read_text())["variants"]}
    assert len(rows) == 3 + 2 * len(others)
    for runtime in others:
        plain, quantized = rows[f"float-{runtime}"], rows[f"w8a8-{runtime}"]
        assert (plain["baseline"], quantized["baseline"]) == ("float", plain["name"])
        assert quantized["size_bytes"] < 0.6 * plain["size_bytes"]
        assert quantized["against_runtime"]["error_delta"] == pytest.approx(
            quantized["error_rate"] - plain["error_rate"]
        )
