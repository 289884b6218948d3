import numpy as np
import pytest
from helpers import babble

from whisperq.audio.degrade import at_unit_power, through_phone, with_noise


def decibels(signal, noise):
    return 10 * np.log10(np.square(signal).sum() / np.square(noise).sum())


def tone(hertz, level=0.3):
    return (level * np.hanning(16_000) * np.sin(2 * np.pi * hertz * np.arange(16_000) / 16_000)).astype(np.float32)


@pytest.mark.parametrize("hertz", [100, 3_800, 6_000])
def test_a_phone_drops_what_is_outside_its_band(hertz):
    assert decibels(tone(hertz), through_phone(tone(hertz)) + 1e-9) > 35


@pytest.mark.parametrize("level", [0.05, 0.9])
def test_a_phone_keeps_its_band_in_time_with_the_rounding_of_mu_law(level):
    sent = tone(1_013, level)
    assert 33 < decibels(sent, through_phone(sent) - sent) < 41  # at any level, unlike linear rounding


@pytest.mark.parametrize("samples", [1, 2, 333, 16_001])
def test_a_phone_keeps_the_length(samples):
    heard = through_phone(babble(0, 2)[:samples])
    assert (heard.shape, heard.dtype) == ((samples,), np.float32)


@pytest.mark.parametrize("seconds", [0.1, 5])
def test_noise_is_looped_and_mixed_at_the_ratio(seconds):
    speech = babble(0) / 4
    added = with_noise(speech, at_unit_power(babble(1, seconds)), -2.5, np.random.default_rng(0)) - speech
    assert decibels(speech, added) == pytest.approx(-2.5, abs=0.01)
    assert added[-800:].any()


def test_silent_stretches_are_passed_over_and_nothing_clips():
    noise, speech = at_unit_power(np.pad(babble(1, 0.5), (0, 160_000))), babble(0) * 3
    for seed in range(5):
        mixed = with_noise(speech, noise, -10, np.random.default_rng(seed))
        assert np.abs(mixed).max() == 1 and (np.abs(mixed) == 1).sum() == 1
