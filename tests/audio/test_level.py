import numpy as np
import pytest
from helpers import demo_audio, wav_header, write_wav

from whisperq.audio.decode import Span, load_audio
from whisperq.audio.level import in_usual_range

[SPEECH] = demo_audio(1)
HISS = np.random.default_rng(0).standard_normal(48_000).astype(np.float32)


def write_floats(path, samples):
    path.write_bytes(wav_header(len(samples), tag=3, bits=32) + samples.astype("<f4").tobytes())
    return path


@pytest.mark.parametrize("scale", [128, 32_768, 2.0**31, 1e30, 1e-3, 1e-5, 1e-10])
def test_samples_far_out_of_range_are_scaled(tmp_path, caplog, scale):
    samples = SPEECH * np.float32(scale)
    for audio in (load_audio(write_floats(tmp_path / "a.wav", samples)), in_usual_range(samples)):
        assert audio.dtype == np.float32 and 0.03 < np.abs(audio).max() < 1.5
        assert np.corrcoef(audio, SPEECH)[0, 1] > 0.9999
    assert [message.partition(" has samples far")[0] for message in caplog.messages] == [
        str(tmp_path / "a.wav"),
        "The audio array",
    ]


def test_one_gain_holds_for_every_part_of_a_file(tmp_path):
    samples = np.concatenate([np.tile(HISS, 7) / 2**15, SPEECH])
    path = write_floats(tmp_path / "a.wav", samples * 2**15)
    assert np.array_equal(load_audio(path), samples) and np.array_equal(load_audio(path, Span(0, 2)), samples[:32_000])


@pytest.mark.parametrize(
    "samples",
    [
        SPEECH * 4,
        SPEECH / 100,
        HISS * 0,
        HISS / 1e5,
        np.concatenate([np.tile(SPEECH, 9) / 1e4, SPEECH]),
    ],
    ids=["overs", "quiet", "silence", "faint hiss", "a faint opening"],
)
def test_usual_audio_is_left_alone(tmp_path, caplog, samples):
    samples = samples.astype(np.float32)
    assert np.array_equal(load_audio(write_floats(tmp_path / "a.wav", samples)), samples)
    assert np.array_equal(in_usual_range(samples), samples) and not caplog.messages


@pytest.mark.parametrize("places", [[9_000], [0], [15_999], range(500, 80_000, 2_000)], ids=str)
def test_spikes_are_muted_and_the_rest_is_left_alone(tmp_path, places):
    (samples := SPEECH.copy())[list(places)] = 32_767
    for audio in (load_audio(write_floats(tmp_path / "a.wav", samples)), in_usual_range(samples)):
        assert np.abs(audio).max() <= np.abs(SPEECH).max() and (audio != SPEECH).sum() <= 65 * len(places)


def test_crosstalk_on_an_unused_channel_stays_faint(tmp_path):
    path = write_wav(tmp_path / "a.wav", np.stack([SPEECH, SPEECH / 1_000], axis=1))
    assert np.abs(load_audio(path, channel=1)).max() < 0.001
