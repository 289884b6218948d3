import pytest
import torch
import yaml
from helpers import write_recipe

import whisperq
from whisperq.checkpoint import open_checkpoint


def test_falling_back_to_rounding_is_a_warning(small_model, tmp_path, caplog):
    # One clip has far fewer tokens than fc2 has inputs, so with no dampening its Hessian is singular on any CPU.
    options = {"scheme": "W8A16", "targets": "model.decoder.layers.0.fc2", "dampening_frac": 0.0}
    recipe = write_recipe(tmp_path / "r.yaml", "GPTQModifier", **options)
    whisperq.quantize(small_model, recipe, out=tmp_path / "q", calibration="demo", samples=1)
    assert "round-to-nearest instead of GPTQ" in caplog.text and "model.decoder.layers.0" in caplog.text


def test_a_nearly_singular_hessian_names_the_way_out(small_model, tmp_path, monkeypatch):
    cholesky = torch.linalg.cholesky  # GPTQ's second factorization, whose failure on real data depends on the CPU
    monkeypatch.setattr(torch.linalg, "cholesky", lambda matrix, **options: cholesky(-matrix, **options))
    with pytest.raises(whisperq.WhisperqError, match="Raise the recipe's dampening_frac"):
        whisperq.quantize(small_model, "w8a8", out=tmp_path / "q", calibration="demo", samples=1)
    assert not (tmp_path / "q").exists()


def test_awq_runs_without_a_gpu(small_model, tmp_path):
    mapping = {
        "smooth_layer": r"re:.*encoder\.layers\.0\.final_layer_norm",
        "balance_layers": [r"re:.*encoder\.layers\.0\.fc1"],
    }
    rounding = {"targets": ["Linear"], "scheme": "W8A16", "ignore": ["proj_out"]}
    modifiers = {"AWQModifier": {"mappings": [mapping], "n_grid": 4}, "QuantizationModifier": rounding}
    (tmp_path / "awq.yaml").write_text(
        yaml.safe_dump({"quantization_stage": {"quantization_modifiers": modifiers}}, sort_keys=False)
    )
    made = whisperq.quantize(small_model, tmp_path / "awq.yaml", out=tmp_path / "q", calibration="demo", samples=2)
    assert (made.scheme, made.calibration_clips) == ("w8a16", 2)


ROUNDING = {"targets": ["Linear"], "scheme": "W4A16", "ignore": ["proj_out"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "modifiers",
    [
        {"AutoRoundModifier": ROUNDING | {"iters": 3, "batch_size": 2, "enable_torch_compile": False}},
        {"GPTQModifier": ROUNDING, "QADModifier": {}},
    ],
)
def test_modifiers_that_train_reach_the_decoder(small_model, tmp_path, modifiers):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump({"a_stage": {"a_modifiers": modifiers}}, sort_keys=False))
    made = whisperq.quantize(small_model, tmp_path / "r.yaml", out=tmp_path / "q", calibration="demo", samples=3)
    name = "model.decoder.layers.1.fc1"
    before, after = (open_checkpoint(each).weights.linear(name).dequantized() for each in (small_model, made.folder))
    assert made.scheme == "w4a16" and 0 < abs(after - before).mean() < 0.2 * abs(before).mean()


def test_distillation_needs_a_modifier_that_it_can_follow(small_model, tmp_path):
    modifiers = {"CorrectingGPTQModifier": ROUNDING, "QADModifier": {}}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump({"a_stage": {"a_modifiers": modifiers}}, sort_keys=False))
    with pytest.raises(whisperq.InputError, match="QADModifier has to follow"):
        whisperq.quantize(small_model, tmp_path / "r.yaml", out=tmp_path / "q", calibration="demo")
