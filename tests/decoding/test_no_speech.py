"""No text for what is not speech, with no flag."""

import numpy as np
import pytest
from helpers import SPEECH, TINY, babble, demo_audio, demo_rows
from listener import listener

import whisperq
from benchmarks.voice import knock, tone
from whisperq.audio.decode import load_audio
from whisperq.decoding import sections as stretch
from whisperq.decoding.transcript import Decoded
from whisperq.scoring.error_counts import count_errors

LYRICS = " Row, row, row your boat, gently down the stream"
PROMPT = "Okonkwo, Kubernetes, GPTQ."


@pytest.fixture(scope="module")
def model():
    return whisperq.load(TINY)


@pytest.mark.parametrize(
    "options", [{}, {"language": "en", "prompt": PROMPT, "timestamps": True}], ids=["plain", "led"]
)
@pytest.mark.parametrize("sound", ["British ring", "busy", "knocks", "train", "coffee-shop"])
def test_tones_knocks_and_noise_get_no_text(model, sound, options):
    if sound in ("train", "coffee-shop"):
        if not SPEECH.is_dir():
            pytest.skip("it needs recorded noise")
        audio = load_audio(SPEECH / "noise" / f"{sound}.ogg")
    else:
        audio = np.tile(np.pad(knock(), 8_000), 4) if sound == "knocks" else tone(sound, 8)
    result = model.transcribe(audio, **options)
    assert (result.text, result.segments, result.stop_reason) == ("", (), "eos") and result.windows


def test_speech_in_noise_as_loud_as_itself_keeps_its_text(model):
    [audio], [(_, text)] = demo_audio(1), demo_rows(1)
    noise = np.random.default_rng(0).standard_normal(len(audio), np.float32) * audio.std()
    assert count_errors(text, model.transcribe(audio + noise, "en").text, "en").errors < len(text.split()) / 2


@pytest.mark.parametrize(
    ("text", "voice", "no_speech", "logprob", "kept"),
    [
        (" Thank you.", 0.99, 0.9, -3, True),
        (" Thank you.", 0.96, 0.1, -0.5, True),
        (" Thank you.", 0.9, 0, -0.1, False),
        (" Thank you.", 0.2, None, None, False),
        (LYRICS, 0.2, 0.2, -1.2, True),
        (LYRICS, 0.2, None, None, True),
        (LYRICS, 0.2, 0.7, -0.3, True),
        (LYRICS, 0.9, 0.7, -1.2, False),
        (LYRICS, 0.9, 0, -2, False),
        (" Untertitelung des ZDF, 2020", 0.2, 0, -0.1, False),
        (f" {PROMPT}", 0.2, 0, -0.1, False),
    ],
)
def test_what_each_model_makes_of_it_decides(monkeypatch, text, voice, no_speech, logprob, kept):
    monkeypatch.setattr(stretch, "best_chance_of_speech", lambda _: voice)
    model = listener(TINY)
    tokens = tuple(model.checkpoint.vocabulary.encode(text))
    logprobs = (logprob,) * len(tokens) if logprob else ()
    model.engine.listen = lambda *_: Decoded(tokens, "en", "eos", logprobs=logprobs, no_speech=no_speech)
    assert model.transcribe(babble(0, 6), "en", prompt=PROMPT).text == text.strip() * kept
