import numpy as np
from helpers import demo_audio

from whisperq.audio.windows import voice_activity


def test_speech_is_found_when_it_is_faint_or_under_noise():
    [speech] = demo_audio(1)
    noise = np.random.default_rng(0).standard_normal(len(speech), np.float32) * speech.std()
    assert voice_activity(speech / 300).mean() > 0.4 and voice_activity(speech + 1.5 * noise).mean() > 0.2
