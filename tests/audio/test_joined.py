"""Files that hold more than their first header says."""

import struct

import numpy as np
import pytest
from helpers import babble, wav_header
from media import write_media

from whisperq.audio.decode import Reading, Span

FORMATS = {
    "wav": "pcm_s16le",
    "w64": "pcm_s16le",
    "aiff": "pcm_s16be",
    "caf": "pcm_s16le",
    "au": "pcm_s16be",
    "flac": "flac",
    "oga": "flac",
    "opus": "libopus",
    "mp3": "libmp3lame",
    "aac": "aac",
    "m4a": "aac",
    "wma": "wmav2",
    "flv": "aac",
    "wv": "wavpack",
    "webm": "libopus",
}
SAMPLES = np.rint(babble(0, 6) * 32_768).astype("<i2")
FIRST, REST = SAMPLES[:32_000].tobytes(), SAMPLES[32_000:].tobytes()
INFO = b"LIST" + struct.pack("<I", 4_000) + b"INFO".ljust(4_000, b"x")


def heard(content, span=None):
    audio = (reading := Reading(content, span)).whole()
    assert reading.loss is None
    return audio


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("suffix", FORMATS)
def test_joined_files_are_heard_in_turn(tmp_path, suffix, rate):
    first = write_media(tmp_path / f"a.{suffix}", FORMATS[suffix], babble(0, 2)).read_bytes()
    second = write_media(tmp_path / f"b.{suffix}", FORMATS[suffix], babble(1, 3), rate=rate).read_bytes()
    (path := tmp_path / f"both.{suffix}").write_bytes(first + second + first)
    assert len(heard(path)) == pytest.approx(2 * len(heard(first)) + len(heard(second)), abs=3_000)


@pytest.mark.parametrize(
    "content",
    [
        wav_header(32_000) + FIRST + REST,
        wav_header(32_000) + FIRST + INFO + REST,
        wav_header(32_000) + FIRST + b"data" + struct.pack("<I", len(REST)) + REST + INFO,
        wav_header(32_000) + FIRST + wav_header(64_000) + REST,
        wav_header(0x7FFF_0000 // 2) + FIRST + wav_header(0x7FFF_0000 // 2) + REST,
        wav_header(0) + FIRST + REST,
        wav_header(0) + wav_header(96_000) + FIRST + REST,
    ],
    ids=["bare", "bare after a tag", "chunks", "headers", "streamed", "no length", "an empty one first"],
)
def test_a_wav_that_was_recorded_in_chunks_is_heard_whole(content):
    assert np.array_equal(heard(content), SAMPLES / 32_768)
    assert np.array_equal(heard(content, Span(1.5, 2)), SAMPLES[24_000:56_000] / 32_768)


@pytest.mark.parametrize(
    "tail",
    [
        INFO,
        INFO[:3_000],
        b"ID3\4\0\0\0\0\x20\0" + b"x" * 4_096,
        bytes(9_000),
        b"--boundary--\r\n",
    ],
    ids=["list", "cut list", "id3", "padding", "junk"],
)
def test_what_follows_the_samples_is_not_always_audio(tail):
    assert np.array_equal(heard(wav_header(32_000) + FIRST + tail), SAMPLES[:32_000] / 32_768)


def test_a_joined_file_that_is_cut_short_is_known_to_be():
    reading = Reading(wav_header(32_000) + FIRST + wav_header(64_000) + REST[:64_000])
    assert len(reading.whole()) == 64_000 and "cut short" in reading.loss.text
