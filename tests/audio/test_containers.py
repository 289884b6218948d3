import os
import socket
import struct

import numpy as np
import pytest
from helpers import babble, wav_header, write_wav
from media import tone, write_media

from whisperq import InputError
from whisperq.audio.decode import SUFFIXES, Reading, Span, is_media, load_audio

CAMERAS = {
    "avi": ("mp3", "mpeg4"),
    "3gp": ("aac", None),
    "mts": ("ac3", "mpeg2video"),
    "m2ts": ("pcm_bluray", "mpeg2video"),
    "ts": ("aac", "mpeg2video"),
    "mxf": ("pcm_s24le", "mpeg2video"),
    "mpg": ("mp2", "mpeg1video"),
    "vob": ("ac3", "mpeg2video"),
    "wmv": ("wmav2", "wmv2"),
    "flv": ("aac", "flv"),
    "dv": ("pcm_s16le", "dvvideo"),
    "ac3": ("ac3", None),
}
STATING = {
    "a.wav": ("pcm_s16le", {}),
    "rf64.wav": ("pcm_s16le", {"rf64": "always"}),
    "a.w64": ("pcm_s16le", {}),
    "a.aiff": ("pcm_s16be", {}),
    "a.au": ("pcm_s16be", {}),
    "a.caf": ("pcm_s16le", {}),
    "a.flac": ("flac", {}),
    "a.mp3": ("mp3", {}),
    "a.opus": ("libopus", {}),
    "a.wma": ("wmav2", {}),
    "a.m4a": ("aac", {"movflags": "faststart"}),
    "a.mkv": ("aac", {}),
    "a.avi": ("pcm_s16le", {}),
    "a.flv": ("aac", {}),
}


def halve(path):
    os.truncate(path, path.stat().st_size // 2)
    return path


@pytest.mark.parametrize("suffix", CAMERAS)
def test_what_cameras_and_broadcasters_write_is_read(tmp_path, caplog, suffix):
    codec, video = CAMERAS[suffix]
    sound = np.stack([tone(0.6)] * 2, axis=1)
    path = write_media(tmp_path / f"a.{suffix}", codec, sound, rate=48_000, video=video and (video, 0, 0.6))
    audio = load_audio(path)
    assert path.suffix in SUFFIXES and not caplog.messages
    assert len(audio) == pytest.approx(9_600, abs=1_600) and np.abs(np.fft.rfft(audio, 16_000)).argmax() == 440
    assert is_media(path.rename(tmp_path / "a.txt"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["a.txt", "a.mp3", "a.png", "a.gsm"])
def test_text_is_no_media(tmp_path, name, encoding):
    for text in ("", "Café au lait\n" * 900, '{"text": "é"}', "1\n00:00:01,000 --> 00:00:02,000\nCafé\n\n" * 9):
        (tmp_path / name).write_text(text, encoding=encoding)
        assert not is_media(tmp_path / name)


def test_only_a_regular_file_is_media(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    assert not any(is_media(tmp_path / name) for name in ("pipe.wav", "gone.wav", ".", "a\0b"))
    assert is_media(write_media(tmp_path / "mute.mp4", "aac", video=("mpeg4", 0, 0.2)))


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_media(tmp_path / "other.ts", "mp2", tone(1))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("other.ts", f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for name, text in (("a.avi", f"ffconcat version 1.0\nfile {target}\n"), ("a.m3u8", playlist)):
                (tmp_path / name).write_text(text)
                with pytest.raises(InputError, match="cannot be decoded"):
                    load_audio(name)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", STATING)
def test_a_file_that_is_cut_short_is_named_once(tmp_path, caplog, name):
    codec, options = STATING[name]
    path = write_media(tmp_path / name, codec, babble(0, 4), **options)
    whole = load_audio(path)
    assert not caplog.messages
    for _ in range(2):
        part = load_audio(path if caplog.messages else halve(path))
    assert 0 < len(part) < 0.6 * len(whole) and np.array_equal(part[:8_000], whole[:8_000])
    [message] = caplog.messages
    assert message.startswith(f"{path} is cut short")


def test_a_sphere_file_that_is_cut_short(tmp_path, caplog):
    fields = "sample_count -i 16000\nsample_n_bytes -i 2\nchannel_count -i 1\nsample_rate -i 16000\n"
    header = f"NIST_1A\n   1024\n{fields}sample_byte_format -s2 01\nend_head\n".encode().ljust(1024)
    (path := tmp_path / "a.sph").write_bytes(header + (tone(1) * 32767).astype("<i2").tobytes())
    assert len(load_audio(path)) == 16_000 and not caplog.messages
    assert len(load_audio(halve(path))) < 8_000 and "a.sph is cut short" in caplog.text


def test_a_cut_that_leaves_nothing_to_hear_is_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"a\.m4a .*cut short"):
        load_audio(halve(write_media(tmp_path / "a.m4a", "aac", babble(0, 2))))
    with pytest.raises(InputError, match="cut short"):
        load_audio(halve(write_wav(tmp_path / "a.wav", babble(0, 4))), Span(3, 1))


@pytest.mark.parametrize("size", [0xFFFF_FFFF, 0x7FFF_FFFF, 0x7FFF_F000, 0x8000_0000, 32_044])
def test_a_streamed_wav_is_whole(tmp_path, caplog, size):
    samples = (tone(1) * 32767).astype("<i2").tobytes()
    (tmp_path / "a.wav").write_bytes(wav_header(16_000)[:-4] + struct.pack("<I", size) + samples)
    assert len(load_audio(tmp_path / "a.wav")) == 16_000 and not caplog.messages


def test_other_whole_files_raise_no_alarm(tmp_path, caplog):
    bare = write_media(tmp_path / "bare.mp3", "mp3", babble(0, 2), write_xing="0")
    counted = write_media(tmp_path / "counted.mp3", "mp3", babble(0, 2))
    (tmp_path / "joined.mp3").write_bytes(counted.read_bytes() + bare.read_bytes()[45:])
    for path in (bare, counted):
        path.write_bytes(path.read_bytes() + b"LYRICSBEGIN" + b"la " * 2_000)
    for suffix in ("mp4", "mkv", "avi"):
        write_media(tmp_path / f"a.{suffix}", "aac", babble(0, 2), video=("mpeg4", 0, 6))
    write_media(tmp_path / "live.webm", "libopus", babble(0, 2), live="1")
    assert all(len(load_audio(path)) >= 32_000 for path in tmp_path.iterdir())
    assert not caplog.messages


def damage(path):
    content = bytearray(path.read_bytes())
    for start in range(len(content) // 376 * 188, len(content) * 6 // 10, 188):
        content[start + 30 : start + 188] = b"\xff" * 158
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.ts", "aac"), ("a.mp3", "libmp3lame")])
def test_damage_is_played_through_and_what_it_costs_is_known(tmp_path, name, codec):
    reading = Reading(damage(write_media(tmp_path / name, codec, babble(0, 8))))
    assert 110_000 < len(reading.whole()) < 132_000 and reading.loss
