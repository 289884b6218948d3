import shutil

import pytest
from command_line import cli

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.quantization import build


def test_fp8_loads_no_data(small_model, no_audio, tmp_path):
    assert whisperq.quantize(small_model, "fp8", out=tmp_path / "q", calibration=no_audio).calibration_clips == 0


def test_quantizing_is_done_on_the_device_that_is_asked_for(small_model, tmp_path, monkeypatch):
    base = open_checkpoint(small_model)
    assert build.Quantizer(base, None, asked_device="cuda").device == "cpu"  # only vLLM's torch may have CUDA
    monkeypatch.setattr(build, "default_device", lambda timed: "cuda")
    made = whisperq.quantize(small_model, "fp8", out=tmp_path / "q", device="cpu")
    assert open_checkpoint(made.folder).record.device == "cpu"


def test_a_quantized_model_is_not_quantized_again(small_w8a8, tmp_path):
    with pytest.raises(whisperq.InputError, match="already quantized"):
        whisperq.quantize(small_w8a8, "fp8", out=tmp_path / "q")


def test_overwriting_takes_asking_and_spares_the_users_files(small_model, small_w8a8, tmp_path):
    out = shutil.copytree(small_w8a8, tmp_path / "q")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(whisperq.InputError, match="--overwrite"):
        whisperq.quantize(small_model, "fp8", out=out)
    with pytest.raises(whisperq.InputError, match="did not write"):
        whisperq.quantize(small_model, "fp8", out=tmp_path, overwrite=True)
    with pytest.raises(whisperq.InputError, match="own input"):
        whisperq.quantize(small_model, "fp8", out=small_model, overwrite=True)
    whisperq.quantize(small_model, "fp8", out=out, overwrite=True)
    assert (open_checkpoint(out).scheme, (out / "notes.txt").read_text()) == ("fp8", "mine")
    assert list(tmp_path.iterdir()) == [out]


def test_weights_that_do_not_run_replace_nothing(small_model, small_w8a8, tmp_path, monkeypatch):
    out = shutil.copytree(small_w8a8, tmp_path / "q")
    monkeypatch.setattr("whisperq.decoding.Model.transcribe", lambda *_, **__: 1 / 0)
    with pytest.raises(whisperq.WhisperqError, match="does not run"):
        whisperq.quantize(small_model, "fp8", out=out, overwrite=True)
    assert open_checkpoint(out).scheme == "w8a8" and list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
def test_the_recipe_beside_the_checkpoint_makes_it_again(small_model, tmp_path):
    common = {"calibration": "demo", "samples": 2}
    found = whisperq.quantize(small_model, "auto", out=tmp_path / "auto", limit=2, objective="size", **common)
    assert found.search.outcome != "confirmed"  # two clips never can
    assert found.search.report.data.clips == 2
    assert sorted(path.name for path in found.folder.iterdir()) == open_checkpoint(found.folder).record.files
    again = whisperq.quantize(small_model, found.folder / "recipe.yaml", out=tmp_path / "again", **common)
    assert open_checkpoint(again.folder).digest == open_checkpoint(found.folder).digest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["auto", "--max-size", "1kB"], "The nearest is w4a16"),
        (["auto", "--max-size", "small"], "not a size"),
        (["auto", "--objective", "both"], "speed or size"),
        (["w8a8", "--max-size", "90MB"], "Pass --recipe auto"),
        (["w8a8", "--device", "cuda:1"], "no such card"),
        (["w8a8", "--device", "gpu"], "no device 'gpu'"),
    ],
)
def test_an_impossible_search_is_refused_at_once(small_model, no_audio, tmp_path, arguments, message):
    done = cli("quantize", small_model, "--calibration", no_audio, "--out", tmp_path / "q", "--recipe", *arguments)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "q").exists()
