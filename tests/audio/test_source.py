import errno
import io
import os
import socket
from itertools import count

import av
import numpy as np
import pytest
from helpers import babble, write_wav
from media import tone, write_media

from whisperq import InputError
from whisperq.audio.decode import Reading, TooLong, load_audio, stated_seconds
from whisperq.audio.source import Contents
from whisperq.errors import Shortage


@pytest.mark.parametrize("name, codec", [("a.wav", "pcm_f32le"), ("a.mp3", "mp3"), ("a.m4a", "aac")])
def test_bytes_and_file_objects_sound_as_their_file_does(tmp_path, name, codec):
    path = write_media(tmp_path / name, codec, babble(0, 2))
    expected = load_audio(path)
    with path.rename(tmp_path / "misnamed.gsm").open("rb") as file:
        content = file.read()
        for given in (file, file, content, io.BytesIO(content)):
            assert np.array_equal(Reading(given).whole(), expected)
        assert stated_seconds(file) == pytest.approx(2, abs=0.2) and not file.closed


def test_finding_the_level_does_not_disturb_the_reading(tmp_path):
    path = write_media(tmp_path / "a.wav", "pcm_f32le", babble(0, 20) * 32768)
    assert np.array_equal(Reading(path.read_bytes()).whole(), load_audio(path))


def test_every_pass_over_contents_keeps_their_pace(tmp_path):
    contents, steps = Contents(write_media(tmp_path / "a.flac", "flac", np.zeros(1_920_000)).read_bytes()), count()

    def pace():
        if next(steps) == 1_000:  # within the pass that looks for the level, before any piece is given
            raise TimeoutError(0, "enough")

    contents.pace = pace
    with pytest.raises(InputError, match="enough"):
        next(iter(Reading(contents)))


def test_a_shortage_is_not_blamed_on_the_audio(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory")

    path = write_media(tmp_path / "a.flac", "flac", babble(0, 1))
    monkeypatch.setattr(av, "AudioResampler", fail)
    with pytest.raises(Shortage, match="lacks the resources"):
        Reading(path).whole()


def test_a_pipe_is_read(tmp_path):
    out, into = os.pipe()
    os.write(into, write_wav(tmp_path / "a.wav", tone(0.1)).read_bytes())
    os.close(into)
    with os.fdopen(out, "rb") as pipe:
        contents = Contents(pipe)
    assert stated_seconds(contents) == pytest.approx(0.1) and len(Reading(contents).whole()) == 1_600


def test_what_cannot_be_read_is_named():
    (closed := io.BytesIO()).close()
    for given, problem in ((io.StringIO("a"), "open as text"), (closed, "closed"), (b"", "cannot be decoded")):
        with pytest.raises(InputError, match=f"Call 7 .*{problem}"):
            Reading(Contents(given, "Call 7")).whole()


def test_a_limit_holds_whatever_the_header_says(tmp_path):
    stating = write_media(tmp_path / "a.webm", "libopus", babble(0, 3)).read_bytes()
    silent_on_it = write_media(tmp_path / "live.webm", "libopus", babble(0, 3), live="1").read_bytes()
    assert stated_seconds(silent_on_it) < 2 < stated_seconds(stating)
    for content in (stating, silent_on_it):
        with pytest.raises(TooLong, match="limit of 2 s"):
            Reading(content, most_seconds=2).whole()


def test_a_playlist_in_memory_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = write_media(tmp_path / "other.ts", "mp2", tone(1))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (other.name, other, f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for text in (f"ffconcat version 1.0\nfile {target}\n", playlist):
                with pytest.raises(InputError, match="cannot be decoded"):
                    Reading(Contents(text.encode(), "a.m3u8")).whole()
        with pytest.raises(BlockingIOError):
            server.accept()
