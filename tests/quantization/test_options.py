"""Each option of a recipe runs as transformers runs it, or is refused by name. `LAYERS` has the cases that run."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from helpers import demo_audio, edit_json, make_whisper, step_logits, write_recipe
from schemes import FP8, INT4, INT8, ROWS, TOKENS

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import log_mel
from whisperq.quantization import modifiers
from whisperq.quantization.recipes import load_recipe
from whisperq.runtimes.transformers.engine import load_pretrained

W8A8 = {"scheme": "W8A8", "ignore": ["proj_out"]}
GROUPS = INT4 | {"group_size": 64}


@pytest.fixture(scope="module")
def shape(small_model):
    return open_checkpoint(small_model).shape


def group(weights=INT8 | ROWS, activations=None, **more):
    return {
        "config_groups": {"g": {"targets": ["Linear"], "weights": weights, "input_activations": activations, **more}}
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheme": "FP8", "kv_cache_scheme": FP8}, "`kv_cache_scheme` is not supported"),
        ({"kv_cache_scheme": FP8}, "`kv_cache_scheme` is not supported"),
        ({"scheme": "W4A16", "actorder": "group"}, "`actorder: group`"),
        ({"scheme": "W4A16", "actorder": "dynamic"}, "`actorder: group`"),
        (group(GROUPS | {"actorder": "group"}), "actorder='group'"),
        ({"scheme": "W3A16"}, "int3 weights"),
        ({"scheme": "W4A4"}, "4-bit activations"),
        ({"scheme": "MXFP4"}, "float4 weights"),
        ({"scheme": "MXFP8A16"}, "`scale_dtype: uint8`"),
        (group(output_activations=INT8), "`output_activations`"),
        (group(None, INT8 | TOKENS), "`input_activations` with no `weights`"),
        (group(GROUPS | {"strategy": "tensor_group"}), "`strategy: tensor_group`"),
        (group(INT8 | {"strategy": "attn_head"}), "`strategy: attn_head`"),
        (group(GROUPS | {"dynamic": True}), "`dynamic` weights"),
        (group(FP8 | {"symmetric": False}), "`symmetric: false`"),
        (group(GROUPS | {"symmetric": False, "zp_dtype": "torch.float16"}), "`zp_dtype: float16`"),
        (group(GROUPS | {"observer": "percentile"}), "`observer: percentile`"),
        (group(format="dense"), "`format: dense`"),
        (group(activations={"group_size": 64}), "`strategy: group` is not supported for static activations"),
        (group(activations={"group_size": 96, "dynamic": True}), "group size 96"),
        (group(activations={"strategy": "tensor_group", "group_size": 16, "dynamic": "local"}), "`dynamic: local`"),
        (group(activations=TOKENS | {"num_bits": 16}), "int16 activations"),
        ({"scheme": "W8A8", "targets": ["re:.*encoder.*"]}, "also matches model.encoder.embed_positions"),
        ({"scheme": "W8A8", "start": 0}, "option `start`"),
        ({"scheme": "W8A8", "requires_calibration_data": False}, "option `requires_calibration_data`"),
        ({"scheme": "W8A8", "dampening_frac": None}, "`dampening_frac` must be"),
    ],
)
def test_an_option_that_cannot_run_is_refused_by_name(shape, tmp_path, arguments, message):
    with pytest.raises(whisperq.InputError, match=message):
        load_recipe(write_recipe(tmp_path / "r.yaml", "GPTQModifier", **arguments), shape)


def stages(*each):
    content = {f"s{at}_stage": {"a_modifiers": own} for at, own in enumerate(each)}
    return yaml.safe_dump(content, sort_keys=False)


def only(stack, scheme):
    return {"GPTQModifier": {"scheme": scheme, "ignore": ["proj_out", f"re:model.(?!{stack})"]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (stages({name: {}, "GPTQModifier": W8A8}), f"{name} is not supported")
            for name in ("SpinQuantModifier", "QuIPModifier", "SparseGPTModifier", "REAPPruningModifier", "NewModifier")
        ),
        (stages({"GPTQModifier": W8A8}, {"QuantizationModifier": W8A8}), "two modifiers quantize"),
        (stages(only("encoder", "W8A8"), only("decoder", "W4A16")), "loaded with another modifier's scheme"),
        (stages({"GPTQModifier": W8A8, "SmoothQuantModifier": {}}), "Put it first"),
        (stages({"AWQModifier": W8A8 | {"scheme": "FP8"}}), "duo_scaling"),
        (stages({"GPTQModifier": W8A8}) + "  a_modifier:\n    AWQModifier: {}\n", "`a_modifier` would never be run"),
        (stages({"GPTQModifier": W8A8}) + "    GPTQModifier: {scheme: FP8}\n", "`GPTQModifier` is given twice"),
    ],
)
def test_modifiers_that_cannot_run_are_refused_by_name(shape, tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(whisperq.InputError, match=message):
        load_recipe(tmp_path / "r.yaml", shape)


def test_an_option_that_a_later_llm_compressor_adds_is_refused(shape, tmp_path, monkeypatch):
    monkeypatch.setitem(modifiers.MODIFIERS, "GPTQModifier", modifiers.QUANTIZING_OPTIONS)
    load_recipe(write_recipe(tmp_path / "r.yaml", "GPTQModifier", scheme="W8A8", block_size=128), shape)  # its default
    with pytest.raises(whisperq.InputError, match="option `block_size`"):
        load_recipe(write_recipe(tmp_path / "r.yaml", "GPTQModifier", scheme="W8A8", block_size=64), shape)


def test_each_kind_of_scheme_has_its_own_name(shape, tmp_path):
    names = {"W4A16": "w4a16", "W4A16_ASYM": "w4a16-asym", "W4A8": "w4a8", "W4AFP8": "w4afp8", "FP8_BLOCK": "fp8"}
    for preset, name in names.items():
        schemes = load_recipe(write_recipe(tmp_path / "r.yaml", scheme=preset), shape).schemes
        assert {scheme.name for scheme in schemes.values()} == {name}


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ((), "kv_cache_scheme"),
        ((), "new_option"),
        (("config_groups", "group_0"), "output_activations"),
        (("config_groups", "group_0", "weights"), "new_option"),
    ],
)
def test_a_checkpoint_from_elsewhere_is_not_run_without_its_option(small_w8a8, tmp_path, path, key):
    config = shutil.copytree(small_w8a8, tmp_path / "q") / "config.json"
    place = quantization = json.loads(config.read_text())["quantization_config"]
    for step in path:
        place = place[step]
    place[key] = FP8
    edit_json(config, quantization_config=quantization)
    with pytest.raises(whisperq.InputError, match=f"`{key}` is not supported"):
        whisperq.load(config.parent)


@torch.no_grad()
def test_w4a8_takes_the_integer_kernels_and_agrees_with_transformers(tmp_path, monkeypatch):
    model = make_whisper(tmp_path / "float", encoder_layers=1, decoder_layers=1, init_std=0.06)
    folder = whisperq.quantize(model, write_recipe(tmp_path / "r.yaml", scheme="W4A8"), out=tmp_path / "q").folder
    [audio], tokens = demo_audio(1), [257, 258, 262, 263, 70, 80]
    reference = load_pretrained(open_checkpoint(folder), torch.float32)
    expected = reference(torch.from_numpy(log_mel(audio, 80))[None], decoder_input_ids=torch.tensor([tokens])).logits[0]
    for kernels in ("", "stock"):
        monkeypatch.setenv("WHISPERQ_KERNELS", kernels)
        loaded = whisperq.load(folder)
        assert loaded.execution.kernels == "native"
        # Float is 0.2 away.
        assert np.linalg.norm(step_logits(loaded, audio, tokens) - expected.numpy()) < 0.05 * expected.norm()
