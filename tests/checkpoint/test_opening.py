import shutil

import pytest
import torch
import transformers
from helpers import TINY, babble, edit_json
from safetensors.torch import load_file

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.checkpoint.tensors import Tensors


@pytest.fixture
def folder(small_model, tmp_path):
    return shutil.copytree(small_model, tmp_path / "model")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), r"no config\.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be read as JSON"),
        (lambda folder: edit_json(folder / "config.json", model_type="t5"), "not a transformers Whisper"),
        (lambda folder: edit_json(folder / "config.json", num_mel_bins=128), r"conv1\.weight should be"),
        (lambda folder: edit_json(folder / "config.json", d_model="big"), "d_model must be"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer files"),
        (lambda folder: (folder / "model.safetensors").unlink(), r"no model\.safetensors"),
        (lambda folder: cut_short(folder / "model.safetensors"), "cut short"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), "LFS pointer"),
        (lambda folder: edit_json(folder / "generation_config.json", no_timestamps_token_id=9), "different models"),
        (lambda folder: edit_json(folder / "config.json", quantization_config={"quant_method": "awq"}), "with awq"),
        (lambda folder: (folder / "whisperq.json").write_text('{"format_version": 99}'), "newer whisperq"),
    ],
)
def test_a_damaged_folder_is_explained(folder, damage, message):
    damage(folder)
    with pytest.raises(whisperq.InputError, match=message):
        open_checkpoint(folder)


@pytest.mark.parametrize("form", ["shards", "pickle", "bfloat16"])
def test_other_forms_of_the_same_weights(small_model, folder, form):
    (folder / "model.safetensors").unlink()
    tensors = load_file(small_model / "model.safetensors")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(small_model)
    if form == "pickle":
        torch.save(tensors, folder / "pytorch_model.bin")
    elif form == "shards":
        model.save_pretrained(folder, max_shard_size="1MB")
    else:
        model.bfloat16().save_pretrained(folder)
    weights = open_checkpoint(folder).weights
    for name, tensor in tensors.items():
        assert torch.equal(
            torch.tensor(weights.floats(name)), tensor.bfloat16().float() if form == "bfloat16" else tensor
        )


def test_token_ids_come_from_the_tokenizer_when_the_generation_config_is_missing(tmp_path):
    original = open_checkpoint(TINY)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(original.folder / name)
    vocabulary = open_checkpoint(tmp_path).vocabulary
    assert vocabulary.prefix("de") == original.vocabulary.prefix("de") == [50258, 50261, 50359, 50363]
    assert len(vocabulary.languages) == 99 and vocabulary.suppress


def test_a_language_fixed_by_fine_tuning_is_the_default(folder):
    for language, code in (("german", "de"), ("<|zh|>", "zh")):
        edit_json(folder / "generation_config.json", language=language)
        assert whisperq.load(folder).transcribe(babble(0)).language == code


def test_the_float16_size_counts_every_parameter_once():
    assert open_checkpoint(TINY).shape.float16_bytes == 2 * 37_760_640


@pytest.mark.parametrize(("dtype", "bits"), [("bfloat16", "int16"), ("float8_e4m3fn", "int8")])
def test_every_narrow_float_is_read_as_torch_reads_it(tmp_path, dtype, bits):
    import torch
    from safetensors.torch import save_file

    limits = torch.iinfo(getattr(torch, bits))
    stored = torch.arange(limits.min, limits.max + 1).to(getattr(torch, bits)).view(getattr(torch, dtype))
    save_file({"all": stored}, tmp_path / "model.safetensors")
    torch.testing.assert_close(torch.tensor(Tensors(tmp_path)["all"]), stored.float(), rtol=0, atol=0, equal_nan=True)
