"""The runtimes that share our decoding loop, held against transformers."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from helpers import (
    SHAPES,
    SPEECH,
    TINY,
    babble,
    demo_audio,
    demo_rows,
    make_whisper,
    needs_speech,
    slow,
    step_logits,
    with_pauses,
    write_call,
)

import whisperq
from whisperq.decoding.features import log_mel
from whisperq.evaluation.scoring import count_errors
from whisperq.runtimes.bundles import bundle_for
from whisperq.runtimes.transformers import load_pretrained


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_transformers_logits_and_tokens(tmp_path, shape, runtime):
    folder = make_whisper(tmp_path, **SHAPES[shape])
    ours, theirs = whisperq.load(folder, runtime), whisperq.load(folder, "transformers")
    reference, tokens = load_pretrained(ours.checkpoint, torch.float32), [257, 40, 41, 42, 43, 44]
    for audio in (babble(0, 2), babble(1, 29.95), babble(2, 30)):
        features = torch.from_numpy(log_mel(audio, ours.checkpoint.shape.mels))[None]
        expected = reference(features, decoder_input_ids=torch.tensor([tokens])).logits[0].detach().numpy()
        np.testing.assert_allclose(step_logits(ours, audio, tokens), expected, atol=2e-3)
    for timestamps in (False, True):
        found, wanted = (model.transcribe(babble(3), timestamps=timestamps) for model in (ours, theirs))
        assert (found.tokens, found.language, found.stop_reason) == (wanted.tokens, wanted.language, wanted.stop_reason)


@pytest.mark.parametrize("shape", ["turbo", "distil.en", "untied"])
def test_every_shape_quantizes(tmp_path, shape):
    folder = make_whisper(tmp_path / "float", **SHAPES[shape])
    quantized = whisperq.quantize(folder, "w8a16", out=tmp_path / "q", calibration="demo", samples=1).folder
    before, after = (step_logits(whisperq.load(path), babble(0), [257, 40, 41, 42]) for path in (folder, quantized))
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.98


def test_an_english_only_model_has_no_language_token(tmp_path):
    model = whisperq.load(make_whisper(tmp_path, languages=()))
    vocabulary = model.checkpoint.vocabulary
    assert vocabulary.prefix("en") == [vocabulary.start, vocabulary.no_timestamps]
    assert model.transcribe(babble(0), "English").language == "en"
    with pytest.raises(whisperq.InputError, match="English-only"):
        model.transcribe(babble(0), "fr")


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_folding_is_exact_when_the_padding_frames_are_equal(small_model, tmp_path, runtime):
    """With no position embedding they are. This fails if ln K is missing from either kind of attention."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(small_model)
    model.model.encoder.embed_positions.weight.data.zero_()
    model.save_pretrained(shutil.copytree(small_model, tmp_path / "flat"))
    flat, tokens = whisperq.load(tmp_path / "flat", runtime), [257, 40, 41, 42, 43]
    unfolded = step_logits(flat, babble(0, 3), tokens)
    np.testing.assert_allclose(step_logits(flat, babble(0, 3), tokens, fold=16), unfolded, atol=2e-3)


def test_a_full_window_is_the_same_folded(small_w8a8):
    model, tokens = whisperq.load(small_w8a8), [257, 40, 41, 42]
    assert np.array_equal(*(step_logits(model, babble(0, 30), tokens, fold) for fold in (None, 16)))


def test_a_runtime_that_cannot_fold_says_so(small_model):
    with pytest.raises(whisperq.InputError, match="transformers runtime cannot fold"):
        whisperq.load(small_model, "transformers", fold=16)


def generated_by_transformers(audios, language):
    """Plain transformers, with none of our code."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    features = transformers.WhisperFeatureExtractor()(audios, sampling_rate=16_000, return_tensors="pt").input_features
    rows = model.generate(features, language=language, task="transcribe").tolist()
    return [tuple(token for token in row if token < model.config.eos_token_id) for row in rows]


@pytest.mark.parametrize(("runtime", "fold"), [("onnx", None), ("onnx", 16), ("torch", 16)])
def test_a_batch_gives_what_its_clips_give_alone(runtime, fold):
    model = whisperq.load(TINY, runtime, fold=fold)
    audios = [audio[: 20_000 * (1 + at)] for at, audio in enumerate(demo_audio(5))]
    alone = [model.transcribe(audio).tokens for audio in audios]
    assert len(set(map(len, alone))) > 2
    assert [result.tokens for result in model.transcribe_batch(audios)] == alone


@pytest.fixture(scope="module")
def demo_tokens():
    return generated_by_transformers(demo_audio(4), "en")


@pytest.mark.parametrize("runtime", ["onnx", "torch", "transformers"])
def test_the_real_model_gives_transformers_tokens(demo_tokens, runtime):
    found = whisperq.load(TINY, runtime).transcribe_batch(demo_audio(4), "en")
    assert [result.tokens for result in found] == demo_tokens


@needs_speech
@pytest.mark.parametrize(("folder", "language"), [slow("librispeech-other", "en"), ("commonvoice-es/clips", "es")])
def test_real_speech_gives_transformers_tokens_and_language(folder, language):
    from whisperq.data.files import load_audio

    audios = [load_audio(path) for path in sorted((SPEECH / folder).glob("*[0-9].*"))[:40:10]]
    found = whisperq.load(TINY).transcribe_batch(audios)
    assert sum(result.language == language for result in found) >= 3
    assert [result.tokens for result in found] == generated_by_transformers(audios, None)


@pytest.mark.parametrize(("runtime", "fold"), [("onnx", None), ("onnx", 16), slow("transformers", None)])
def test_a_long_call_is_transcribed_whole(tmp_path, runtime, fold):
    call = write_call(tmp_path / "call.wav", demo_audio(12))
    result = whisperq.load(TINY, runtime, fold=fold).transcribe(call)
    score = count_errors(" ".join(text for _, text in demo_rows(12)), result.text, "en")
    assert result.windows >= 3 and result.stop_reason == "eos"
    assert score.errors / score.words < 0.15


def test_timestamps_follow_the_speech():
    first, second = demo_audio(2)
    result = whisperq.load(TINY, fold=16).transcribe(with_pauses([first, second], 1), timestamps=True)
    times = [time for segment in result.segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and len(result.segments) > 1
    assert times[-1] == pytest.approx((len(first) + len(second)) / 16_000 + 1, abs=1)


def test_an_export_runs_alone_and_without_torch(small_w8a8, tmp_path):
    bundle = whisperq.export(small_w8a8, "onnx", out=tmp_path / "bundle").folder.rename(tmp_path / "moved")
    clip = demo_rows(1)[0][0]
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'onnx', 'huggingface_hub', 'yaml']))\n"
        "import whisperq; print(whisperq.load(sys.argv[1]).transcribe(sys.argv[2]).tokens)"
    )
    printed = subprocess.run([sys.executable, "-c", script, bundle, clip], capture_output=True, text=True)
    assert printed.stdout.strip() == str(whisperq.load(small_w8a8).transcribe(clip).tokens), printed.stderr


def test_bundles_are_cached_by_content(small_model, tmp_path):
    def bundle(folder):
        return bundle_for(whisperq.load(folder).checkpoint, "onnx")

    copy = shutil.copytree(small_model, tmp_path / "copy")
    assert bundle(copy) == bundle(small_model)
    assert bundle(make_whisper(copy, seed=1)) != bundle(small_model)
