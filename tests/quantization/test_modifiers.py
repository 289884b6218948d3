import pytest
import torch
import yaml
from helpers import write_recipe

import whisperq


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
