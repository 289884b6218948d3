import json

import pytest
from command_line import cli
from text_models import save_random

import whisperq


def test_a_small_model_that_never_stops_is_told_from_a_broken_cache(tmp_path, short_probe):
    umt5, mbart = save_random(tmp_path / "umt5", "umt5", False), save_random(tmp_path / "mbart", "mbart", True)
    done = cli("profile", umt5, mbart, "--max-tokens", 20, "--format", "json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    facts = [(model["generated_tokens"], model["stop_reason"], model["causes"]) for model in found["models"]]
    assert facts == [(20, "max_tokens", ["token_limit"]), (4, "eos", [])]
    [pair] = found["comparisons"]
    assert pair["more_tokens"] == pytest.approx(4 if pair["slower"] == str(umt5) else 1 / 4)
    assert pair["more_tokens"] * pair["slower_tokens"] == pytest.approx(pair["time_ratio"])


def test_the_wrong_kind_of_input_or_model_is_refused(small_model, small_w8a8):
    with pytest.raises(whisperq.InputError, match="takes --audio, not --text"):
        whisperq.profile(small_model, text="Hello")
    with pytest.raises(whisperq.InputError, match="real kernels"):
        whisperq.profile(small_w8a8)
