import json
import os
import stat

import numpy as np
import pytest
import torch
import transformers
from helpers import SHAPES, TINY, babble, demo_audio, demo_rows, make_whisper, step_logits
from safetensors.torch import load_file

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.quantization.recipes import shipped_recipes
from whisperq.scoring.error_counts import count_errors

FLOAT = torch.float16  # vLLM casts a scale to its own float type as it loads


@pytest.mark.parametrize(("recipe", "most_mb"), [("w8a8", 60), ("w4a16", 52), ("fp8", 60)])
def test_the_folder_is_small_tied_and_float16(tiny_run, recipe, most_mb):
    folder = tiny_run[0] / recipe
    tensors = load_file(folder / "model.safetensors")
    assert (folder / "model.safetensors").stat().st_size <= most_mb * 1e6
    assert not any(name.startswith("proj_out") for name in tensors)
    assert {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()} <= {
        torch.float16,
        torch.float8_e4m3fn,
    }
    assert json.loads((folder / "config.json").read_text())["quantization_config"]["ignore"] == ["proj_out"]

    umask = os.umask(0)
    os.umask(umask)
    assert (folder / "preprocessor_config.json").is_file()
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o666 & ~umask}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o777 & ~umask


@pytest.mark.parametrize("recipe", ["w8a8", "w4a16", "fp8"])
def test_plain_transformers_loads_it_and_hears_the_words(tiny_run, recipe):
    folder = tiny_run[0] / recipe
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
        folder, dtype=torch.float32, quantization_config=transformers.CompressedTensorsConfig(dequantize=True)
    )
    features = processor(demo_audio(1)[0], sampling_rate=16_000, return_tensors="pt").input_features
    text = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)[0]
    assert count_errors(demo_rows(1)[0][1], text, "en").errors <= 3


def test_the_record_says_how_it_was_made(tiny_run):
    record = json.loads((tiny_run[0] / "w8a8" / "whisperq.json").read_text())
    assert (record["base_model"], len(record["base_revision"]), record["seed"]) == (TINY, 40, 0)
    assert "GPTQModifier" in record["recipe"]["yaml"] and "llmcompressor" in record["versions"]
    assert record["calibration"]["clips"] == len(record["calibration"]["recordings"]) == 8
    assert json.loads((tiny_run[0] / "fp8" / "whisperq.json").read_text())["calibration"] is None


def test_the_same_inputs_and_seed_give_the_same_weights(small_model, small_w8a8, tmp_path):
    def weights(seed):
        out = whisperq.quantize(small_model, "w8a8", out=tmp_path / str(seed), calibration="demo", samples=2, seed=seed)
        return (out.folder / "model.safetensors").read_bytes()

    assert weights(0) == (small_w8a8 / "model.safetensors").read_bytes() != weights(1)


@pytest.mark.parametrize("shape", ["turbo", "distil.en", "untied"])
def test_every_shape_quantizes(tmp_path, shape):
    folder = make_whisper(tmp_path / "float", **SHAPES[shape])
    quantized = whisperq.quantize(folder, "w8a16", out=tmp_path / "q", calibration="demo", samples=1).folder
    before, after = (step_logits(whisperq.load(path), babble(0), [257, 40, 41, 42]) for path in (folder, quantized))
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.98


def vllm_parameters(recipe, outputs, inputs):
    """What vLLM 0.35's scheme registers for a layer on a card, and the format that makes it choose that scheme."""
    if recipe == "fp8" or recipe.endswith("w8a8"):
        stored_as, kind = ("float", torch.float8_e4m3fn) if recipe == "fp8" else ("int", torch.int8)
        return f"{stored_as}-quantized", {"weight": (kind, (outputs, inputs)), "weight_scale": (FLOAT, (outputs, 1))}
    group = 64 if recipe in ("w4a16", "w4a16-asym", "w4a8") else 128
    bits = 8 if recipe == "w8a16" else 4
    found = {
        "weight_packed": (torch.int32, (outputs, inputs * bits // 32)),
        "weight_scale": (FLOAT, (outputs, inputs // group)),
        "weight_shape": (torch.int64, (2,)),
    }
    if recipe.endswith("asym"):
        found["weight_zero_point"] = torch.int32, (outputs * bits // 32, inputs // group)
    return "pack-quantized", found


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_a_built_in_recipe_saves_the_tensors_that_vllm_registers(tmp_path, recipe):
    model = make_whisper(tmp_path / "float", encoder_layers=1, decoder_layers=1)
    saved = open_checkpoint(whisperq.quantize(model, recipe, out=tmp_path / "q", calibration="demo", samples=1).folder)
    tensors, [group] = load_file(saved.weight_files[0]), saved.config["quantization_config"]["config_groups"].values()
    for layer, size in saved.shape.linears().items():
        own = {name.removeprefix(f"{layer}."): each for name, each in tensors.items() if name.startswith(f"{layer}.")}
        found = {name: (each.dtype, tuple(each.shape)) for name, each in own.items() if name != "bias"}
        assert (group["format"], found) == vllm_parameters(recipe, *size)
