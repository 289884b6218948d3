import numpy as np
import pytest
from helpers import babble
from media import tone, write_media

from whisperq.audio.decode import Reading, Span, load_audio


def sounding(audio):
    """[(start, end)] in seconds"""
    loud = np.abs(audio[: len(audio) // 320 * 320]).reshape(-1, 320).max(axis=1) > 0.1
    return (np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 50).reshape(-1, 2)


@pytest.mark.parametrize(
    ("suffix", "codec", "video"),
    [
        ("mkv", "flac", ("mpeg4", 0, 1)),
        ("mka", "flac", None),
        ("mp4", "aac", ("mpeg4", 0, 1)),
        ("ts", "mp2", ("mpeg2video", 0, 10)),
        ("flv", "aac", ("flv", 0, 10)),
    ],
)
def test_a_late_start_and_a_gap_keep_their_place(tmp_path, suffix, codec, video):
    path = write_media(tmp_path / f"a.{suffix}", codec, tone(4), video=video, start=8, gap=(2, 3))
    for start, length, expected in ((0, None, [[8, 10], [13, 15]]), (7, 2, [[1, 2]]), (12, 2, [[1, 2]])):
        np.testing.assert_allclose(sounding(load_audio(path, Span(start, length))), expected, atol=0.1)
    assert not load_audio(path, Span(2, 3)).any()
    assert len(load_audio(path)) == pytest.approx(15 * 16_000, abs=2_000)


@pytest.mark.parametrize(
    ("name", "codec", "start"),
    [("a.ts", "mp2", 5_000), ("a.mpg", "mp2", 70), ("a.opus", "libopus", 70), ("a.mka", "flac", 1_700_000)],
)
def test_a_clock_counts_from_the_start_of_the_file(tmp_path, name, codec, start):
    path = write_media(tmp_path / name, codec, tone(2), start=start)
    np.testing.assert_allclose(sounding(load_audio(path)), [[0, 2]], atol=0.1)


def test_a_clock_that_is_set_anew_leaves_no_gap(tmp_path):
    parts = [write_media(tmp_path / "a.ts", "mp2", tone(2), start=start).read_bytes() for start in (900, 10, 9_000)]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert len(load_audio(tmp_path / "a.ts")) == pytest.approx(6 * 16_000, abs=4_000)


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.mka", "mp3"), ("a.wma", "wmav2"), ("a.m4a", "aac")])
def test_codec_delay_is_no_offset(tmp_path, name, codec):
    reading = Reading(write_media(tmp_path / name, codec, tone(1), rate=8_000))
    assert len(reading.whole()) and reading.start == 0


def test_a_long_wait_is_not_decoded(tmp_path):
    reading = Reading(write_media(tmp_path / "a.mka", "pcm_f32le", audio := babble(0), start=7_200))
    assert np.array_equal(reading.whole(), audio) and reading.start == 7_200
