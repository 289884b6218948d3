"""Sampling, scores and cancellation."""

from itertools import count

import numpy as np
import pytest
from helpers import TINY, babble, decoded, demo_audio, slow

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import Options, Rules, Window

AUDIOS = [babble(0), babble(1, 2)]


@pytest.mark.parametrize("temperature", [0.5, 2])
def test_tokens_are_drawn_as_often_as_the_temperature_says(small_model, temperature):
    vocabulary, logits = open_checkpoint(small_model).vocabulary, np.full(1800, -np.inf, "f")
    logits[[1, 40, 41, 1799]] = 9, 1, 0, -1  # the first is suppressed
    rules = Rules(vocabulary, 48, Options(temperature=temperature), Window(AUDIOS[0], "en"))
    drawn = np.bincount([rules.draw(logits.copy(), [50], seed) for seed in range(2000)], minlength=1800)
    expected = np.exp(np.array([1, 0, -1]) / temperature)
    assert drawn[[40, 41, 1799]].sum() == 2000
    np.testing.assert_allclose(drawn[[40, 41, 1799]] / 2000, expected / expected.sum(), atol=0.03)


@pytest.mark.parametrize("timestamps", [slow(False), True])
def test_a_sampled_text_depends_on_its_audio_alone(small_model, timestamps):
    def tokens(audios, temperature, runtime="onnx", **techniques):
        model = whisperq.load(small_model, runtime, **techniques)
        results = decoded(model, audios, temperature=temperature, timestamps=timestamps, max_tokens=8)
        return [result.tokens for result in results]

    sampled = tokens(AUDIOS, 0.5)
    assert sampled != tokens(AUDIOS, 0) == tokens(AUDIOS, 1e-30)
    assert sampled == tokens(AUDIOS[::-1], 0.5)[::-1] == tokens(AUDIOS, 0.5, beam_size=3)
    assert sampled == tokens(AUDIOS, 0.5, draft=small_model) == tokens(AUDIOS, 0.5, "transformers")


def test_scores_are_transformers(small_model, load_in):
    options = {"scores": True, "timestamps": True, "max_tokens": 8}
    expected = decoded(load_in(small_model, "transformers"), AUDIOS, None, **options)
    for runtime, draft in (("onnx", None), ("torch", small_model)):
        found = decoded(load_in(small_model, runtime, draft=draft), AUDIOS, None, **options)
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.tokens, ours.language) == (theirs.tokens, theirs.language)
            np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=5e-3)


@pytest.mark.slow
def test_no_speech_is_ctranslate2s():
    audios = [demo_audio(1)[0][:32_000], np.zeros(16_000, "f")]
    ours, theirs = (
        [result.no_speech for result in decoded(whisperq.load(TINY, runtime), audios, scores=True, max_tokens=1)]
        for runtime in ("onnx", "ctranslate2")
    )
    assert ours[0] < 0.2 and ours[1] > 0.8
    np.testing.assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("asked", [0, 1, 6])  # times, before the answer is yes
def test_a_cancelled_batch_stops_at_once(small_model, size, asked):
    model, calls = whisperq.load(small_model, fold=16, beam_size=size), count()
    results = decoded(model, AUDIOS, words=True, cancelled=lambda: next(calls) >= asked)
    for result in results:
        assert result.stop_reason == "timeout" and not result.unfolded_again
        assert len(result.times) == len(result.tokens) <= (3 if asked > 1 else 0)
