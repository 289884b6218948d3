import av
import numpy as np
import pytest
from helpers import babble, demo_audio, write_wav
from media import write_media

from whisperq import InputError
from whisperq.audio.cautions import counting_warnings
from whisperq.audio.decode import Span, load_audio

SPEECH, OTHER = (audio[:48_000] for audio in demo_audio(2))


def stereo(path, left, right):
    return write_wav(path, np.stack([left, right], axis=1))


def likeness(one, other):
    return abs(np.corrcoef(one, other)[0, 1])


@pytest.mark.parametrize(
    "right",
    [-SPEECH, -0.9 * SPEECH, 0.02 * OTHER - SPEECH, np.where(np.arange(48_000) // 20_800 == 1, -SPEECH, SPEECH)],
    ids=["exactly", "nearly", "with a residue", "in part"],
)
def test_channels_that_cancel_keep_the_speech(tmp_path, caplog, right):
    audio = load_audio(stereo(tmp_path / "a.wav", SPEECH, right))
    assert likeness(audio, SPEECH) > 0.99 and audio.std() > 0.9 * SPEECH.std()
    [message] = caplog.messages
    assert "cancel" in message and "--channel" in message


@pytest.mark.parametrize("right", [OTHER, 0 * OTHER, -0.4 * SPEECH], ids=["another voice", "silent", "weakening"])
def test_channels_that_differ_are_averaged_with_one_warning(tmp_path, caplog, right):
    path = stereo(tmp_path / "a.wav", SPEECH, right)
    left, right = (load_audio(path, channel=channel) for channel in (0, 1))
    assert likeness(left, SPEECH) > 0.999 and not caplog.messages
    assert np.array_equal(load_audio(path), (left + right) / 2)
    assert np.array_equal(load_audio(path, Span(2, 1)), (left + right)[32_000:] / 2)
    [message] = caplog.messages
    assert message.startswith(f"{path} has 2 channels that differ, and they were mixed") and "--channel" in message


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.m4a", "aac"), ("a.opus", "libopus")])
def test_two_copies_of_a_channel_are_no_choice(tmp_path, caplog, name, codec):
    assert load_audio(write_media(tmp_path / name, codec, np.stack([SPEECH, SPEECH], axis=1))).any()
    assert not caplog.messages


@pytest.mark.parametrize("main", [0, 1])
def test_the_main_track_is_heard_unless_another_is_chosen(tmp_path, caplog, main):
    path = write_media(tmp_path / "a.mkv", "pcm_f32le", *(tracks := (SPEECH, OTHER)), main=main)
    assert all(np.array_equal(load_audio(path, track=at), tracks[at]) for at in (0, 1)) and not caplog.messages
    assert np.array_equal(load_audio(path), tracks[main])
    [message] = caplog.messages
    assert f"track {main} is heard" in message and "--track" in message


@pytest.mark.parametrize("choice", [{"channel": 2}, {"channel": -1}, {"track": 1}, {"track": -1}])
def test_what_a_file_lacks_is_refused(tmp_path, choice):
    [(noun, number)] = choice.items()
    with pytest.raises(InputError, match=rf"a\.wav has no {noun} {number}: .*--{noun}"):
        load_audio(stereo(tmp_path / "a.wav", SPEECH, OTHER), **choice)


def test_a_job_names_a_few_files_and_counts_them_all(tmp_path, caplog):
    paths = [stereo(tmp_path / f"{at}.wav", babble(at), babble(99)) for at in range(8)]
    with counting_warnings():
        for path in paths * 2:
            load_audio(path)
    assert len(caplog.messages) == 4 and caplog.messages[-1].startswith("8 recordings in all")


def surround(path, samples):
    with av.open(path, "w") as container:
        stream = container.add_stream("flac", 16_000, layout="5.1")
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", "5.1")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def test_surround_sound_gets_its_own_downmix(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, (32_000, 6))
    weights = np.array([0.5**0.5, 0.5**0.5, 1, 0, 0.5, 0.5])
    assert np.allclose(load_audio(surround(tmp_path / "a.flac", samples)), samples @ weights / weights.sum(), atol=1e-3)


def test_a_voice_on_the_channel_for_low_effects_is_heard(tmp_path):
    (samples := np.zeros((32_000, 6)))[:, 3] = voice = babble(0, 2)
    assert np.corrcoef(load_audio(surround(tmp_path / "a.flac", samples)), voice)[0, 1] > 0.99
