import pytest
import torch
import yaml
from helpers import write_recipe

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.quantization.calibration import prepare_calibration
from whisperq.quantization.oneshot import run_oneshot
from whisperq.quantization.recipes import load_recipe
from whisperq.runtimes.transformers.engine import load_pretrained

ROUNDING = {"targets": ["Linear"], "scheme": "W4A16", "ignore": ["proj_out"]}


def recipe_of(folder, shape, modifiers, **top):
    text = yaml.safe_dump(top | {"a_stage": {"a_modifiers": modifiers}}, sort_keys=False)
    (folder / "r.yaml").write_text(text)
    return load_recipe(folder / "r.yaml", shape)


@pytest.mark.parametrize(
    ("modifiers", "top"),
    [
        ({"SmoothQuantModifier": None, "QuantizationModifier": ROUNDING}, {}),
        ({"AWQModifier": ROUNDING | {"n_grid": 4}}, {}),
        pytest.param({"AWQModifier": ROUNDING | {"n_grid": 4}}, {"calibration": "stock"}, marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_smoothing_rescales_each_kind_of_norm_and_keeps_the_function(small_model, tmp_path, modifiers, top):
    base = open_checkpoint(small_model)
    with selecting() as select:
        examples = prepare_calibration(base, select.calibration("demo", 1), "given", 1).examples
        smoothed = run_oneshot(base, recipe_of(tmp_path, base.shape, modifiers, **top), examples, 0, "cpu")
    before, after = (load_pretrained(base, torch.float32) for _ in range(2))
    after.load_state_dict(smoothed.state_dict(), strict=False)  # its weights are not rounded until they are saved
    moved = {name for name, own in after.named_parameters() if (own - before.get_parameter(name)).abs().max() > 0.01}
    assert ("model.encoder.layer_norm.weight" in moved) == ("AWQModifier" not in modifiers)
    for norm in ("self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"):
        assert any(name.endswith(f"{norm}.weight") for name in moved), norm
    inputs = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.arange(9)[None]}
    assert (after(**inputs).logits - before(**inputs).logits).abs().max() < 0.05  # float16's rounding


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ([["re:.*q_proj"], "re:.*input_layernorm"], "'re:.*input_layernorm' in mappings matches no layer"),
        # llm-compressor's own for Whisper
        ([["re:.*[qkv]_proj"], "re:.*self_attn_layer_norm"], "encoder_attn.k_proj does not read it"),
        ([["re:.*self_attn.[qk]_proj"], "re:.*self_attn_layer_norm"], "v_proj reads it, and is left out"),
        ([["re:.*fc2"], "re:.*fc1"], "no linear layer reads .*fc1 directly"),
        ("fc1", "each of its mappings needs"),
    ],
)
def test_mappings_that_would_change_the_model_are_refused(small_model, tmp_path, mapping, message):
    modifiers = {"SmoothQuantModifier": {"mappings": [mapping]}, "GPTQModifier": ROUNDING}
    with pytest.raises(whisperq.InputError, match=f"{message}.*Remove `mappings`"):
        recipe_of(tmp_path, open_checkpoint(small_model).shape, modifiers)


def test_the_saved_recipe_can_be_given_again_and_lm_head_is_still_explained(small_model, tmp_path):
    shape = open_checkpoint(small_model).shape
    first = load_recipe(write_recipe(tmp_path / "r.yaml", "AWQModifier", scheme="W4A16_ASYM"), shape)
    (tmp_path / "r.yaml").write_text(first.text)
    assert load_recipe(tmp_path / "r.yaml", shape) == first and "encoder_attn" in first.text
    with pytest.raises(whisperq.InputError, match="Whisper calls it proj_out"):
        load_recipe(write_recipe(tmp_path / "r.yaml", "AWQModifier", scheme="W4A16", ignore=["lm_head"]), shape)


def test_awq_is_not_given_a_norm_that_it_would_pass_over(small_model, tmp_path):
    mapping = {"smooth_layer": "model.encoder.layer_norm", "balance_layers": ["re:.*encoder_attn.[kv]_proj"]}
    with pytest.raises(whisperq.InputError, match="one layer at a time"):
        recipe_of(tmp_path, open_checkpoint(small_model).shape, {"AWQModifier": ROUNDING | {"mappings": [mapping]}})
