"""The runtimes that share our decoding loop, held against transformers."""

import numpy as np
import pytest
import torch
import transformers
from helpers import SHAPES, SPEECH, TINY, babble, demo_audio, make_whisper, needs_speech, slow, step_logits

import whisperq
from whisperq.decoding.features import log_mel
from whisperq.runtimes.transformers.engine import load_pretrained


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_transformers_logits_and_tokens(tmp_path, shape, monkeypatch):
    folder = make_whisper(tmp_path, **SHAPES[shape])
    theirs = whisperq.load(folder, "transformers")
    ours = {runtime: whisperq.load(folder, runtime) for runtime in ("onnx", "torch")}
    monkeypatch.setenv("WHISPERQ_KERNELS", "stock")
    ours["stock"] = whisperq.load(folder, "onnx")
    reference, tokens = load_pretrained(theirs.checkpoint, torch.float32), [257, 40, 41, 42, 43, 44]
    for audio in (babble(0, 2), babble(1, 29.95), babble(2, 30)):
        features = torch.from_numpy(log_mel(audio, theirs.checkpoint.shape.mels))[None]
        expected = reference(features, decoder_input_ids=torch.tensor([tokens])).logits[0].detach().numpy()
        for runtime, model in ours.items():
            # Our own kernels score the least likely tokens only roughly.
            held = expected > expected.max(axis=1, keepdims=True) - (8 if runtime == "onnx" else np.inf)
            found = step_logits(model, audio, tokens)
            np.testing.assert_allclose(found[held], expected[held], atol=2e-3, err_msg=runtime)

    def outcome(model, timestamps):
        result = model.transcribe(babble(3), timestamps=timestamps)
        return result.tokens, result.language, result.stop_reason

    for timestamps in (False, True):
        found = {runtime: outcome(model, timestamps) for runtime, model in ours.items()}
        assert found == dict.fromkeys(ours, outcome(theirs, timestamps))


def generated_by_transformers(audios, language):
    """Plain transformers, with none of our code."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    features = transformers.WhisperFeatureExtractor()(audios, sampling_rate=16_000, return_tensors="pt").input_features
    rows = model.generate(features, language=language, task="transcribe").tolist()
    return [tuple(token for token in row if token < model.config.eos_token_id) for row in rows]


@pytest.mark.parametrize(("runtime", "fold"), [("onnx", None), ("onnx", 16), ("torch", 16)])
def test_a_batch_gives_what_its_clips_give_alone(runtime, fold):
    model = whisperq.load(TINY, runtime, fold=fold)
    audios = [audio[: 30_000 * (1 + at)] for at, audio in enumerate(demo_audio(3))]
    alone = [model.transcribe(audio).tokens for audio in audios]
    assert len(set(map(len, alone))) > 2
    assert [result.tokens for result in model.transcribe_batch(audios)] == alone


@pytest.fixture(scope="module")
def demo_tokens():
    return generated_by_transformers(demo_audio(2), "en")


@pytest.mark.xdist_group("demo_tokens")
@pytest.mark.parametrize("runtime", ["onnx", "torch", "transformers"])
def test_the_real_model_gives_transformers_tokens(demo_tokens, runtime):
    found = whisperq.load(TINY, runtime).transcribe_batch(demo_audio(2), "en")
    assert [result.tokens for result in found] == demo_tokens


@needs_speech
@pytest.mark.parametrize(("folder", "language"), [("librispeech-other", "en"), slow("commonvoice-es/clips", "es")])
def test_real_speech_gives_transformers_tokens_and_language(folder, language):
    from whisperq.audio.decode import load_audio

    audios = [load_audio(path) for path in sorted((SPEECH / folder).glob("*[0-9].*"))[:40:10]]
    found = whisperq.load(TINY).transcribe_batch(audios)
    assert sum(result.language == language for result in found) >= 3
    assert [result.tokens for result in found] == generated_by_transformers(audios, None)
