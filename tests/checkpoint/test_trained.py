"""Checkpoints as training leaves them, and files that belong to other programs."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from helpers import babble, edit_json, make_whisper
from safetensors.torch import load_file, save_file

import whisperq
from whisperq.checkpoint import open_checkpoint


@pytest.fixture
def folder(small_model, tmp_path):
    return shutil.copytree(small_model, tmp_path / "checkpoint-500")


def edit_weights(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def test_a_trainer_checkpoint_borrows_only_the_side_files(small_model, folder, tmp_path):
    (folder / "tokenizer.json").unlink()
    (folder / "generation_config.json").unlink()
    edit_weights(folder, lambda tensors: tensors["model.decoder.layer_norm.bias"].fill_(0.5))
    before = sorted(folder.iterdir())
    with pytest.raises(whisperq.InputError, match="--base-model"):
        whisperq.quantize(folder, "fp8", out=tmp_path / "q")
    saved = open_checkpoint(whisperq.quantize(folder, "fp8", out=tmp_path / "q", base_model=small_model).folder)
    assert set(saved.weights.floats("model.decoder.layer_norm.bias")) == {0.5}
    assert sorted(folder.iterdir()) == before


def test_the_wrong_base_model_is_refused(folder, tmp_path):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(whisperq.InputError, match="num_mel_bins is 80 in one and 128"):
        open_checkpoint(folder, make_whisper(tmp_path / "other", mels=128))


def save_adapter(base, folder):
    """Returns the merged model."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(transformers.WhisperForConditionalGeneration.from_pretrained(base), config)
    adapted.save_pretrained(folder)
    return adapted.merge_and_unload()


def test_an_adapter_is_merged_into_the_base_that_it_names(small_model, tmp_path):
    merged = save_adapter(small_model, tmp_path / "lora")
    name = "model.decoder.layers.1.encoder_attn.v_proj.weight"
    found = torch.tensor(open_checkpoint(tmp_path / "lora").weights.floats(name))
    assert torch.equal(found, merged.state_dict()[name])
    assert not torch.equal(found, load_file(small_model / "model.safetensors")[name])
    assert whisperq.quantize(tmp_path / "lora", "fp8", out=tmp_path / "q").scheme == "fp8"
    assert not list((tmp_path / "q").glob("adapter*"))


def test_an_adapter_needs_its_own_base(small_model, tmp_path):
    save_adapter(small_model, tmp_path / "lora")
    edit_json(tmp_path / "lora" / "adapter_config.json", base_model_name_or_path="/gone/model")
    with pytest.raises(whisperq.InputError, match=r"not to be found\. Pass --base-model"):
        open_checkpoint(tmp_path / "lora")
    with pytest.raises(whisperq.InputError, match="does not fit its base model"):
        open_checkpoint(tmp_path / "lora", make_whisper(tmp_path / "shallow", decoder_layers=1))
    assert open_checkpoint(tmp_path / "lora", small_model).scheme == "float"


def test_a_stale_generation_config_is_repaired_aloud(folder, tmp_path, caplog):
    german = open_checkpoint(folder).vocabulary.languages["de"]
    edit_json(folder / "generation_config.json", max_length=None, forced_decoder_ids=[[1, german]])
    out = whisperq.quantize(folder, "fp8", out=tmp_path / "q").folder
    saved = json.loads((out / "generation_config.json").read_text())
    assert (saved["max_length"], saved["language"], "forced_decoder_ids" in saved) == (48, "<|de|>", False)
    assert "max_length" in caplog.text and "fix the language to <|de|>" in caplog.text
    assert whisperq.load(out).transcribe(babble(0)).language == "de"


def test_weights_past_float16_are_refused_before_any_data_is_read(folder, no_audio, tmp_path):
    edit_weights(folder, lambda tensors: tensors["model.encoder.conv1.bias"].fill_(1e6))
    with pytest.raises(whisperq.InputError, match=r"conv1\.bias reaches 1e\+06"):
        whisperq.quantize(folder, out=tmp_path / "q", calibration=no_audio)


def test_an_untied_head_is_kept(tmp_path):
    base = open_checkpoint(make_whisper(tmp_path / "untied", tie_word_embeddings=False))
    saved = open_checkpoint(whisperq.quantize(base.folder, "fp8", out=tmp_path / "q").folder)
    assert (saved.weights.floats("proj_out.weight") == base.weights.floats("proj_out.weight").astype("f2")).all()


def test_added_tokens_survive_and_are_text(folder, tmp_path):
    tokenizer = open_checkpoint(folder).vocabulary.tokenizer
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(1501)] + ["[laughs]"])
    tokenizer.save(str(folder / "tokenizer.json"))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    model.resize_token_embeddings(tokenizer.get_vocab_size())
    model.save_pretrained(folder)
    saved = open_checkpoint(whisperq.quantize(folder, "fp8", out=tmp_path / "q").folder)
    assert saved.vocabulary.decode([saved.shape.vocabulary - 1]) == "[laughs]"


def test_an_english_model_takes_only_english(tmp_path):
    model = make_whisper(tmp_path / "en", languages=())
    with pytest.raises(whisperq.InputError, match="English-only"):
        whisperq.quantize(model, out=tmp_path / "q", calibration="demo", language="fr")
    assert whisperq.quantize(model, out=tmp_path / "q", calibration="demo", samples=1, language="en").scheme == "w8a8"


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({"small.pt": b"PK"}, "small.pt", "OpenAI's .pt files"),
        ({"ggml-base.bin": b"lmgg...."}, "ggml-base.bin", "a ggml"),
        ({"ggml-base.bin": b"lmgg...."}, ".", "a ggml"),
        ({"model.bin": b"\6\0\0\0\f\0WhisperSpec"}, "model.bin", "a CTranslate2"),
        ({"model.bin": b"", "vocabulary.json": b"[]", "config.json": b"{}"}, ".", "a CTranslate2"),
    ],
)
def test_another_programs_model_is_named(tmp_path, files, given, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(whisperq.InputError, match=message):
        whisperq.quantize(tmp_path / given, "fp8", out=tmp_path / "q")
