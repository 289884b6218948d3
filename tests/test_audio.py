import numpy as np
import pytest
from helpers import SPEECH, babble, demo_audio, needs_speech, with_pauses, write_wav
from hypothesis import given, settings
from hypothesis import strategies as st

from whisperq import InputError
from whisperq.data.audio import as_waveform, is_silent
from whisperq.data.files import load_audio
from whisperq.data.windows import split_at_pauses


def tone(hertz, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
def test_any_rate_keeps_pitch_level_and_length(tmp_path, rate):
    audio = load_audio(write_wav(tmp_path / "a.wav", tone(440, rate), rate))
    assert abs(len(audio) - 16_000) <= 1
    assert np.abs(np.fft.rfft(audio, 16_000)).argmax() == 440
    assert np.abs(audio[1000:-1000]).max() == pytest.approx(0.5, abs=0.01)


def test_channels_are_averaged(tmp_path):
    stereo = np.stack([tone(440, 16_000), np.zeros(16_000)], axis=1)
    assert np.abs(load_audio(write_wav(tmp_path / "a.wav", stereo))).max() == pytest.approx(0.25, abs=0.01)


def test_resampling_does_not_alias(tmp_path):
    assert np.abs(load_audio(write_wav(tmp_path / "a.wav", tone(15_000, 48_000), 48_000))[500:-500]).max() < 0.01


@pytest.mark.parametrize("content", [b"", b"not audio at all" * 50, b"#EXTM3U\n#EXTINF:1,\nother.wav\n"])
def test_a_file_that_is_not_audio_is_named(tmp_path, content):
    (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.wav"):
        load_audio(tmp_path / "bad.wav")


@pytest.mark.parametrize("array", [np.zeros(10, np.int16), np.zeros((2, 10)), np.zeros(0), np.array([np.nan])])
def test_an_array_that_needs_a_guess_is_refused(array):
    with pytest.raises(InputError):
        as_waveform(array)


@needs_speech
def test_every_format_decodes():
    paths = [path for path in (SPEECH / "audio-formats").rglob("*.*") if "LICENSE" not in path.name]
    assert len(paths) > 15
    for path in paths:
        assert load_audio(path).size, path
    big, little = (SPEECH / f"audio-formats/scipy/test-44100Hz-2ch-32bit-float-{order}.wav" for order in ("be", "le"))
    np.testing.assert_allclose(load_audio(big), load_audio(little), atol=1e-6)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 100 * 16_000) | st.integers(479_990, 480_010), st.integers(4_000, 2_000_000))
def test_windows_hold_every_sample_once_however_the_audio_arrives(length, piece):
    audio = babble(length, 101)[:length]
    windows = list(split_at_pauses(audio[at : at + piece] for at in range(0, length, piece)))
    assert np.array_equal(np.concatenate([window for _, window in windows]), audio)
    assert [start for start, _ in windows] == [start for start, _ in split_at_pauses([audio])]
    assert all(len(window) <= 480_000 for _, window in windows)
    assert len(windows) == 1 if length <= 480_000 else min(len(window) for _, window in windows) >= 32_000


def test_cuts_fall_in_pauses():
    audio = with_pauses(demo_audio(20))
    cuts = [start for start, _ in split_at_pauses([audio])][1:]
    assert len(cuts) >= 3
    assert all(is_silent(audio[cut - 1600 : cut + 1600]) for cut in cuts)
