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
from whisperq.scoring.error_counts import count_errors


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
