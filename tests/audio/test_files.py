import av
import numpy as np
import pytest
from helpers import SPEECH, demo_audio, needs_speech, write_wav

import whisperq
from whisperq import InputError
from whisperq.audio.decode import Span, load_audio
from whisperq.audio.waveform import as_waveform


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


@pytest.mark.parametrize(
    ("name", "rate"), [("a.wav", 16_000), ("a.flac", 44_100), ("a.mp3", 48_000), ("a.opus", 48_000), ("a.m4a", 44_100)]
)
def test_a_part_of_a_file_is_that_part(tmp_path, name, rate):
    codec = {"wav": "pcm_s16le", "flac": "flac", "mp3": "mp3", "opus": "libopus", "m4a": "aac"}[name[2:]]
    with av.open(tmp_path / name, "w") as container:
        frame = av.AudioFrame.from_ndarray(np.concatenate(demo_audio(3))[None], "flt", "mono")
        frame.sample_rate = 16_000
        stream = container.add_stream(codec, rate, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    whole = load_audio(tmp_path / name)
    for start in (0.5, 7.25):
        part, first = load_audio(tmp_path / name, Span(start, 2)), int(start * 16_000)
        # Another rate's samples fall between ours, so a part may sit half a sample away.
        assert len(part) == 32_000 and np.corrcoef(part, whole[first : first + 32_000])[0, 1] > 0.9
    assert abs(len(load_audio(tmp_path / name, Span(7.25, None))) - len(whole) + 116_000) <= 2
    for span in (Span(500, 1), Span(7, 500)):
        with pytest.raises(whisperq.InputError, match="ends before the part"):
            load_audio(tmp_path / name, span)
