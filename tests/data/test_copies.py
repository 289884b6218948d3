import av
import numpy as np
import pytest
from helpers import SPEECH, babble, demo_audio, needs_speech, write_clips, write_table, write_wav

from whisperq.data.selection import selecting
from whisperq.errors import InputError


def scored(source, limit=None):
    with selecting() as select:
        return select.evaluation(source, limit)


def encode(path, audio, codec, rate):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16_000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_copies_count_once_and_the_one_with_a_transcript_stays(tmp_path, caplog):
    [audio] = demo_audio(1)
    for at in range(4):
        write_wav(tmp_path / f"secret{at}.wav", audio)
    encode(tmp_path / "secret.mp3", audio / 2, "libmp3lame", 44_100)
    encode(tmp_path / "secret-phone.wav", audio, "pcm_mulaw", 8_000)
    (tmp_path / "secret2.txt").write_text("words")
    clips = scored(tmp_path)
    assert [(clip.id, clip.text) for clip in clips.clips] == [("secret2.wav", "words")]
    assert clips.notes == ("6 clips are copies of 1 recording(s). Each recording is counted once, which leaves out 5.",)
    assert clips.notes[0] in caplog.text
    (tmp_path / "secret3.txt").write_text("Words!")
    assert len(scored(tmp_path).clips) == 1
    (tmp_path / "secret3.txt").write_text("other words")
    with pytest.raises(InputError, match=r"secret[23].wav and secret[23].wav are the same audio.*disagree"):
        scored(tmp_path)


def test_recordings_that_share_their_opening_or_their_loudness_stay_apart(tmp_path):
    greeting, shape = babble(0, 11), np.repeat(np.random.default_rng(0).random(20), 800)
    for at in (1, 2):
        write_wav(tmp_path / f"call{at}.wav", np.concatenate([greeting, babble(at)]))
        write_wav(tmp_path / f"tone{at}.wav", shape * np.sin(np.arange(16_000) * (0.3 + at / 100)))
    clips = scored(tmp_path)
    assert (len(clips.clips), clips.notes) == (4, ())


@pytest.mark.parametrize(("limit", "count", "more"), [(2, 2, True), (3, 3, False), (9, 3, False), (None, 3, False)])
def test_a_limit_counts_distinct_clips(tmp_path, limit, count, more):
    write_clips(tmp_path, 3)
    write_table(tmp_path / "metadata.csv", ["file_name"], [["0.wav"]] * 20 + [["1.wav"], ["2.wav"]])
    clips = scored(tmp_path, limit)
    assert (len({clip.recording for clip in clips.clips}), len(clips.clips), clips.more) == (count, count, more)


def test_more_counts_windows_and_not_the_calibration_share(tmp_path):
    assert scored(write_wav(tmp_path / "long.wav", babble(0, 35)), 1).more
    with selecting() as select:
        assert not select.both(data := write_clips(tmp_path / "a", 4), 2, data, 2)[1].more


@needs_speech
@pytest.mark.slow
def test_real_speech_holds_no_copies():
    assert len(scored(SPEECH / "accented").clips) == 240
