"""A fine-tune, saved in each of the ways that people save one, gives what transformers and peft give."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import TINY, babble, edit_json, step_logits
from safetensors.torch import load_file, save_file

import whisperq
from whisperq.checkpoint import Vocabulary, open_checkpoint
from whisperq.decoding.features import log_mel

ADDED = [" acme", " zorp", "[laughs]"]
EMBEDDING = "model.decoder.embed_tokens.weight"


def pretrained(folder):
    return transformers.WhisperForConditionalGeneration.from_pretrained(folder)


def add_tokens(base, out, timestamps=True):
    """Returns the new size."""
    tokenizer = open_checkpoint(base).vocabulary.tokenizer
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(1501 * timestamps)] + ADDED)
    out.mkdir(exist_ok=True)
    tokenizer.save(str(out / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def train(model):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.05 * torch.randn_like(parameter)
    return model


def lora(model, targets=("q_proj", "v_proj"), **settings):
    return train(peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=list(targets), **settings)))


def with_added_tokens(base, out, timestamps=True):
    model = pretrained(shutil.copytree(base, out))
    model.resize_token_embeddings(add_tokens(base, out, timestamps), mean_resizing=False)
    with torch.no_grad():
        model.proj_out.weight[-len(ADDED) :] *= 4  # so that they are written
    model.save_pretrained(out)
    return model


def with_tokens_over_the_timestamps(base, out):
    return with_added_tokens(base, out, timestamps=False)


def with_its_own_head(base, out, name="model.safetensors"):
    model = pretrained(base)
    model.proj_out.weight = torch.nn.Parameter(model.proj_out.weight + 0.1 * torch.randn_like(model.proj_out.weight))
    shutil.copytree(base, out, ignore=shutil.ignore_patterns("*.safetensors"))
    (save_file if name.endswith("safetensors") else torch.save)(model.state_dict(), out / name)
    return model


def pickled_with_its_own_head(base, out):
    return with_its_own_head(base, out, "pytorch_model.bin")


def under_the_heads_name(base, out):
    tensors = load_file(shutil.copytree(base, out) / "model.safetensors")
    tensors["proj_out.weight"] = tensors.pop(EMBEDDING)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
    return pretrained(base)


def adapter(base, out, **settings):
    model = lora(pretrained(base), **settings)
    model.save_pretrained(out)
    return model


def adapter_beside_its_base(base, out):
    return adapter(shutil.copytree(base, out), out)


def adapter_beside_a_copy_of_its_base(base, out):
    return adapter(base, shutil.copytree(base, out))


def adapter_beside_its_merged_weights(base, out):
    model = adapter(base, shutil.copytree(base, out)).merge_and_unload()
    model.save_pretrained(out)
    return model


def adapter_on_the_tied_head(base, out):
    return adapter(base, out, targets=["q_proj", "proj_out"])


def dora(base, out):
    return adapter(base, out, use_dora=True)


def resized_adapter(base, out, **settings):
    model = pretrained(base)
    model.resize_token_embeddings(add_tokens(base, out), mean_resizing=False)
    model = lora(model, **settings)
    model.save_pretrained(out)
    return model


def resized_adapter_with_modules_to_save(base, out):
    return resized_adapter(base, out, modules_to_save=["embed_tokens", "proj_out"])


def resized_adapter_with_only_the_embedding_saved(base, out):
    return resized_adapter(base, out, modules_to_save=["embed_tokens"])


SAVERS = [
    with_added_tokens,
    with_tokens_over_the_timestamps,
    with_its_own_head,
    pickled_with_its_own_head,
    under_the_heads_name,
    adapter,
    adapter_beside_its_base,
    adapter_beside_a_copy_of_its_base,
    adapter_beside_its_merged_weights,
    adapter_on_the_tied_head,
    dora,
    resized_adapter,
    resized_adapter_with_modules_to_save,
    resized_adapter_with_only_the_embedding_saved,
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("save", SAVERS)
def test_the_text_is_that_of_the_model_that_was_saved(small_model, tmp_path, save):
    torch.manual_seed(0)
    trained, audio = save(small_model, tmp_path / "tuned").eval(), babble(0)
    model = whisperq.load(tmp_path / "tuned", "torch")
    vocabulary, written = model.checkpoint.vocabulary, model.transcribe(audio, "en", max_tokens=12).tokens
    fed = [*vocabulary.prefix("en"), *written]
    with torch.no_grad():
        features = torch.from_numpy(log_mel(audio, 80))[None]
        expected = trained(input_features=features, decoder_input_ids=torch.tensor([fed])).logits[0].numpy()
    np.testing.assert_allclose(step_logits(model, audio, fed), expected, atol=2e-3)
    assert whisperq.load(tmp_path / "tuned", "transformers").transcribe(audio, "en", max_tokens=12).tokens == written

    quantized = whisperq.quantize(tmp_path / "tuned", "fp8", out=tmp_path / "q").folder
    saved = open_checkpoint(quantized).weights
    for name, values in model.checkpoint.weights.tensors.items():
        if name.endswith("v_proj.weight"):
            np.testing.assert_allclose(saved.linear(name[:-7]).dequantized(), values, rtol=1 / 15, atol=1e-4)
    np.testing.assert_allclose(saved.head().values, model.checkpoint.weights.head().values, atol=2e-3)
    np.testing.assert_allclose(saved.floats(EMBEDDING), model.checkpoint.weights.floats(EMBEDDING), atol=2e-3)


@pytest.mark.parametrize("runtime", ["onnx", "torch", "transformers"])
def test_added_tokens_are_text_between_timestamps(small_model, tmp_path, runtime):
    torch.manual_seed(0)
    with_added_tokens(small_model, tmp_path / "tuned")
    model = whisperq.load(tmp_path / "tuned", runtime)
    result, vocabulary = model.transcribe(babble(0), "en", timestamps=True), model.checkpoint.vocabulary
    places = [at for at, token in enumerate(result.tokens[:-1]) if token in vocabulary.added]
    assert any(vocabulary.is_text(result.tokens[at + 1]) for at in places)  # which no timestamp after text allows
    assert any(word in result.text for word in ADDED) and vocabulary.is_timestamp(result.tokens[0])


def test_a_model_whose_timestamps_were_overwritten_writes_plain_text(small_model, tmp_path):
    torch.manual_seed(0)
    with_tokens_over_the_timestamps(small_model, tmp_path / "tuned")
    model = whisperq.load(tmp_path / "tuned", "torch")
    assert any(word in model.transcribe(babble(0, 35), "en").text for word in ADDED)
    with pytest.raises(whisperq.InputError, match="lost its timestamp tokens"):
        model.transcribe(babble(0), timestamps=True)


def test_ctranslate2_is_not_given_added_tokens(small_model, tmp_path):
    with_added_tokens(small_model, tmp_path / "tuned")
    with pytest.raises(whisperq.InputError, match="added tokens would be taken for timestamps"):
        whisperq.load(tmp_path / "tuned", "ctranslate2")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_with_added_tokens_needs_their_spelling(small_model, tmp_path):
    resized_adapter_with_modules_to_save(small_model, tmp_path / "tuned")
    (tmp_path / "tuned" / "tokenizer.json").unlink()
    with pytest.raises(whisperq.InputError, match=r"3 added tokens.*Save your processor"):
        open_checkpoint(tmp_path / "tuned")


def test_tokens_that_were_saved_beside_a_stale_tokenizer_file_are_read(tmp_path):

    base = open_checkpoint(TINY).folder
    folder = shutil.copytree(base, tmp_path / "tuned", ignore=shutil.ignore_patterns("*.safetensors"))
    for path in folder.iterdir():
        path.chmod(0o644)
    edit_json(folder / "added_tokens.json", zorp=51865)
    listed = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    edit_json(
        folder / "tokenizer_config.json", added_tokens_decoder=listed | {"51865": listed["51864"] | {"content": "zorp"}}
    )
    vocabulary = Vocabulary.read(folder, json.loads((folder / "config.json").read_text()) | {"vocab_size": 51866})
    assert (vocabulary.decode([51865]), vocabulary.file) == ("zorp", None)
