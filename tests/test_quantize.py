import json
import os
import shutil
import stat

import pytest
import torch
import transformers
from helpers import TINY, demo_audio, demo_rows, write_recipe
from safetensors.torch import load_file

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.evaluation.scoring import count_errors
from whisperq.quantization import making
from whisperq.quantization.recipes import load_recipe, shipped_recipes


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


def test_fp8_loads_no_data(small_model, no_audio, tmp_path):
    assert whisperq.quantize(small_model, "fp8", out=tmp_path / "q", calibration=no_audio).calibration_clips == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ignore": ["lm_head"]}, "'lm_head' in ignore matches no layer.*proj_out"),
        ({"ignore": ["proj_out", "re:.*down_proj"]}, "fc2"),
        ({"ignore": ["proj_out", "encoder"]}, "To match part of a name"),
        ({"targets": ["Liner"]}, "Did you mean 'Linear'"),
        ({"targets": ["Linear", "Embedding"]}, "'Embedding' in targets matches no linear layer"),
        ({"targets": ["proj_out"]}, "has to stay float"),
        ({"targets": ["re:(unclosed"]}, "not a valid pattern"),
        ({"ignore": ["re:.*"]}, "leaves every layer"),
        ({"scheme": "W9A9"}, "refused by llm-compressor"),
        ({"dampening": 1}, "dampening"),
        ({"scheme": "NVFP4A16"}, "float4 weights"),
        (
            {
                "scheme": None,
                "config_groups": {"g": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 96}}},
            },
            "group size 96 does not divide",
        ),
    ],
)
def test_a_bad_recipe_is_explained(small_model, tmp_path, arguments, message):
    recipe = write_recipe(tmp_path / "r.yaml", "GPTQModifier", **{"scheme": "W8A8"} | arguments)
    with pytest.raises(whisperq.InputError, match=message):
        load_recipe(recipe, open_checkpoint(small_model).shape)


@pytest.mark.parametrize("text", ["", "a: [", "- 1", "x: !!python/object/apply:os.getcwd []"])
def test_a_file_that_is_no_recipe_is_refused(small_model, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(whisperq.InputError, match=r"r\.yaml"):
        load_recipe(tmp_path / "r.yaml", open_checkpoint(small_model).shape)


def test_only_the_gptq_recipes_need_data(small_model):
    shape = open_checkpoint(small_model).shape
    without = {name for name in shipped_recipes() if not load_recipe(name, shape).needs_data}
    assert without == {"fp8", "rtn-w4a16", "rtn-w8a8"}


def test_a_recipe_that_vllm_would_misread_is_a_warning(small_model, tmp_path, caplog):
    shape = open_checkpoint(small_model).shape
    load_recipe("w8a8", shape)
    assert "vLLM" not in caplog.text
    load_recipe(write_recipe(tmp_path / "r.yaml", scheme="W8A8", ignore=["proj_out", "re:.*fc2"]), shape)
    assert "vLLM would load wrongly" in caplog.text


def test_a_recipe_that_forgets_the_head_still_leaves_it_tied(small_model, tmp_path, caplog):
    recipe = write_recipe(tmp_path / "r.yaml", scheme="W8A16", targets="Linear", ignore=[])
    assert open_checkpoint(whisperq.quantize(small_model, recipe, out=tmp_path / "q").folder).weights.tied
    assert "Added it to `ignore`" in caplog.text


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
    monkeypatch.setattr(making, "sample_clip", lambda: tmp_path / "missing.wav")
    with pytest.raises(whisperq.WhisperqError, match="does not run"):
        whisperq.quantize(small_model, "fp8", out=out, overwrite=True)
    assert open_checkpoint(out).scheme == "w8a8" and list(tmp_path.iterdir()) == [out]
