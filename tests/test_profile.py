"""Causes are found by counting, so no test here depends on a time."""

import json

import pytest
import torch
import transformers
from helpers import TINY, cli, demo_rows, edit_json

import whisperq

T5 = "google-t5/t5-small"


def save_random(folder, kind, ends):
    """`ends`: whether the model ever writes its end token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    if kind == "umt5":
        config = transformers.UMT5Config(d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, **ids)
    else:
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        stacks = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
        config = transformers.MBartConfig(d_model=16, **stacks, **ids)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if ends:
        model.final_logits_bias[0, 1] = 100
        model.generation_config.min_length = 5
    else:
        model.generation_config.suppress_tokens = [1]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_a_small_model_that_never_stops_is_told_from_a_broken_cache(tmp_path):
    umt5, mbart = save_random(tmp_path / "umt5", "umt5", False), save_random(tmp_path / "mbart", "mbart", True)
    done = cli("profile", umt5, mbart, "--max-tokens", 100, "--format", "json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    facts = [(model["generated_tokens"], model["stop_reason"], model["causes"]) for model in found["models"]]
    assert facts == [(100, "max_tokens", ["token_limit"]), (4, "eos", [])]
    [pair] = found["comparisons"]
    assert pair["more_tokens"] == pytest.approx(20 if pair["slower"] == str(umt5) else 1 / 20)
    assert pair["more_tokens"] * pair["slower_tokens"] == pytest.approx(pair["time_ratio"])


def test_a_cache_that_is_switched_off_is_named(tmp_path):
    edit_json(save_random(tmp_path, "mbart", True) / "generation_config.json", use_cache=False)
    [found] = whisperq.profile(tmp_path).models
    assert found.causes == ("cache_does_nothing",) and "use_cache is false" in found.findings[0]


def test_a_cache_that_the_model_ignores_is_named(tmp_path, monkeypatch):
    def whole_sequence(self, input_ids, **kwargs):
        return {"decoder_input_ids": input_ids, "encoder_outputs": kwargs["encoder_outputs"], "use_cache": False}

    monkeypatch.setattr(transformers.UMT5ForConditionalGeneration, "prepare_inputs_for_generation", whole_sequence)
    [found] = whisperq.profile(save_random(tmp_path, "umt5", False), max_tokens=5).models
    assert "cache_does_nothing" in found.causes and "the model ignores it" in found.findings[1]


def test_cross_attention_that_is_never_cached_is_named(tmp_path, monkeypatch):
    attention = transformers.models.mbart.modeling_mbart.MBartAttention
    original = attention.forward

    def forgetful(self, hidden_states, key_value_states=None, past_key_values=None, **arguments):
        cache = past_key_values if key_value_states is None else None
        return original(self, hidden_states, key_value_states, cache, **arguments)

    monkeypatch.setattr(attention, "forward", forgetful)
    assert whisperq.profile(save_random(tmp_path, "mbart", True)).models[0].causes == ("cross_attention_not_cached",)


@pytest.mark.parametrize(
    ("model", "options", "start"),
    [
        (T5, {"text": "translate English to German: The house is small."}, "Das Haus ist klein."),
        (TINY, {"audio": demo_rows(1)[0][0]}, demo_rows(1)[0][1][:12]),
    ],
)
def test_a_healthy_model_has_no_cause(monkeypatch, model, options, start):
    monkeypatch.setattr("whisperq.evaluation.profiling._PROBE_TOKENS", 6)
    [found] = whisperq.profile(model, **options).models
    assert found.text.startswith(start) and (found.stop_reason, found.causes) == ("eos", ())
    assert found.cache_work_gain > 5 and 0 < found.encoder_ms < found.total_ms


def test_the_wrong_kind_of_input_or_model_is_refused(small_model, small_w8a8):
    with pytest.raises(whisperq.InputError, match="takes --audio, not --text"):
        whisperq.profile(small_model, text="Hello")
    with pytest.raises(whisperq.InputError, match="real kernels"):
        whisperq.profile(small_w8a8)
