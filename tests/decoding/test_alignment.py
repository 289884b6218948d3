"""The times of tokens, against transformers' and CTranslate2's."""

import numpy as np
import pytest
import torch
from helpers import TINY, babble, decoded, demo_audio, slow, with_pauses
from transformers.models.whisper.generation_whisper import _dynamic_time_warping, _median_filter

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.alignment import alignment_heads, median_filter, warp


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (6, 1), (9, 4), (12, 80)])
def test_the_path_is_transformers(size):
    for seed in range(5):
        gains = np.random.default_rng(seed).standard_normal(size, "f")
        rows, columns = _dynamic_time_warping(-gains.astype(float))
        np.testing.assert_array_equal(warp(gains), columns[rows.searchsorted(range(size[0]))])


def test_the_filter_is_transformers():
    values = np.random.default_rng(0).standard_normal((50, 200), "f")
    np.testing.assert_array_equal(median_filter(values), _median_filter(torch.tensor(values)[None], 7)[0])


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ([[1, 1], [0, 0]], [(0, 0), (1, 1)]),
        *((unusable, [(1, 0), (1, 1)]) for unusable in (None, [], [[0, 0], [7, 1]], [[-1, 0]], [3], "upper")),
    ],
)
def test_a_model_with_no_usable_heads_gets_its_upper_half(small_model, saved, expected):
    checkpoint = open_checkpoint(small_model)
    checkpoint.vocabulary.generation_config["alignment_heads"] = saved
    assert alignment_heads(checkpoint.vocabulary, checkpoint.shape) == expected


@pytest.fixture(scope="module")
def speech():
    return [with_pauses([np.zeros(8000, "f"), demo_audio(1)[0]])]


@pytest.fixture(scope="module")
def peers(speech):
    return decoded(whisperq.load(TINY, "ctranslate2"), speech, words=True)[0]


@pytest.mark.xdist_group("peers")
@pytest.mark.parametrize(
    ("runtime", "techniques", "most"),
    [
        slow("onnx", {}, 0.02),
        slow("onnx", {"fold": 16, "beam_size": 2}, 0.04),
        ("onnx", {"fold": 16, "merge": 50}, 0.06),
        slow("stock", {"fold": 16, "merge": 50}, 0.06),
        slow("torch", {"fold": 16, "merge": 50}, 0.06),
        slow("transformers", {}, 0.02),
    ],
)
def test_the_real_models_times_are_ctranslate2s(speech, peers, load_in, runtime, techniques, most):
    [found] = decoded(load_in(TINY, runtime, **techniques), speech, words=True)
    assert found.tokens == peers.tokens
    assert np.percentile(np.abs(np.subtract(found.times, peers.times)), 90) <= most + 1e-6


@pytest.mark.xdist_group("peers")
def test_the_upper_half_times_words_too(speech, peers):
    model = whisperq.load(TINY, fold=16)
    model.engine.vocabulary.generation_config.pop("alignment_heads")
    [found] = decoded(model, speech, words=True)
    assert np.abs(np.subtract(found.times, peers.times)).mean() > 0 and found.tokens == peers.tokens
    assert np.median(np.abs(np.subtract(found.times, peers.times))) <= 0.1


def test_every_runtime_gives_the_same_times_and_the_same_text_without_them(small_model, load_in):
    audios, options = [babble(0, 2), babble(1, 1)], {"max_tokens": 12, "timestamps": True}
    expected = decoded(load_in(small_model, "transformers"), audios, words=True, **options)
    assert len(set(expected[0].times)) > 3
    for runtime, draft in (("onnx", None), ("onnx", small_model), ("stock", None), ("torch", None)):
        model = load_in(small_model, runtime, draft=draft)
        found = decoded(model, audios, words=True, **options)
        assert [result.times for result in found] == [result.times for result in expected], runtime
        assert [result.tokens for result in found] == [result.tokens for result in decoded(model, audios, **options)]


@pytest.mark.parametrize(
    ("runtime", "techniques"), [("onnx", {}), ("onnx", {"fold": 16, "merge": 75}), ("ctranslate2", {})]
)
def test_times_stay_in_order_and_inside_any_window(small_model, runtime, techniques):
    model = whisperq.load(small_model, runtime, **techniques)
    for samples, timestamps in ((1, False), (319, True), (700, False), (2100, True), (16_170, False), (480_000, True)):
        [result] = decoded(model, [babble(0, 30)[:samples]], words=True, timestamps=timestamps)
        edges = [0, *np.ravel(result.times), samples / 16_000]
        assert edges == sorted(edges) and len(result.times) == len(result.logprobs) == len(result.tokens) > 0
