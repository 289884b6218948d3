"""Causes are found by counting, so no test here depends on a time."""

import pytest
import transformers
from helpers import TINY, demo_rows, edit_json
from text_models import T5, save_random

import whisperq

pytestmark = pytest.mark.usefixtures("short_probe")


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
        pytest.param(TINY, {"audio": demo_rows(1)[0][0]}, demo_rows(1)[0][1][:12], marks=pytest.mark.slow),
    ],
)
def test_a_healthy_model_has_no_cause(model, options, start):
    [found] = whisperq.profile(model, **options).models
    assert found.text.startswith(start) and (found.stop_reason, found.causes) == ("eos", ())
    assert found.cache_work_gain > 5 and 0 < found.encoder_ms < found.total_ms
