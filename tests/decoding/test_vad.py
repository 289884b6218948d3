import numpy as np
import pytest
from helpers import SPEECH, TINY, demo_audio, needs_speech, with_pauses

import whisperq
from benchmarks.voice import TONES, knock, tone
from whisperq.audio.decode import load_audio
from whisperq.audio.silero import Scorer
from whisperq.audio.speech import Speech


@pytest.fixture(scope="module")
def model():
    return whisperq.load(TINY, fold=16, vad=True)


def quiet(seconds):
    return np.zeros(seconds * 16_000, np.float32)


def test_tones_knocks_and_silence_never_reach_the_model(model):
    for audio in (*(tone(name, 6) for name in TONES), np.tile(with_pauses([knock()]), 5), quiet(35)):
        result = model.transcribe(audio)
        assert (result.text, result.windows, result.language) == ("", 0, None)


@needs_speech
def test_recorded_noise_gives_no_text(model):
    assert [model.transcribe(path).text for path in (SPEECH / "noise").iterdir()] == [""] * 3


@needs_speech
def test_a_ring_before_a_german_call_gives_no_other_language(model):
    speech = load_audio(min((SPEECH / "commonvoice-de/clips").iterdir()))
    result = model.transcribe(np.concatenate([tone("German ring", 35), speech]))
    assert result.language == "de" and result.text.startswith("Der Hafen") and result.segments[0].start > 34.5


@pytest.mark.parametrize("wait", [8, 45])
def test_a_knock_in_a_long_silence_moves_no_word(model, wait):
    [speech] = demo_audio(1)
    lead = quiet(wait)
    lead[16_000 : 16_000 + len(knock())] = knock()
    alone, late = (model.transcribe(each, word_timestamps=True) for each in (speech, np.concatenate([lead, speech])))
    for at in (0, -1):
        assert late.words[at].word == alone.words[at].word
        assert late.words[at].start == pytest.approx(alone.words[at].start + wait, abs=0.3)


def test_the_pieces_that_audio_comes_in_change_nothing(model):
    audio = np.concatenate([tone("busy", 11), with_pauses(demo_audio(2), 4)])
    whole, pieces = (np.concatenate(list(Speech(model.detector).alone(np.array_split(audio, n)))) for n in (1, 77))
    assert np.array_equal(whole, pieces) and len(whole) == len(audio) and not whole[: 10 * 16_000].any()
    assert np.square(whole).sum() > 0.99 * np.square(audio[11 * 16_000 :]).sum()

    scorer = Scorer(model.detector)
    in_two = np.concatenate([scorer.probabilities(part) for part in np.split(audio, [400 * 512])])
    assert np.allclose(in_two, Scorer(model.detector).probabilities(audio), atol=1e-4)
