"""Clients that take connections and cores, and leave."""

import socket
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from media import write_media
from served import until

from whisperq.serving.worker import Reader, Turns

resource = pytest.importorskip("resource")


def test_idle_connections_make_room_and_leave_little_in_the_log(puppet, clip):
    before = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))"
    before += "; from whisperq.serving import listener; listener._FIRST_REQUEST_S = 5"
    with puppet(before=before) as server, ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30)) for _ in range(500)]
        idle[-1].sendall(b"POST /v1/audio/transcriptions HTTP/1.1\r\nHost:")
        for connection in idle[-60:-2]:
            connection.sendall(b"nonsense\r\n\r\n")
        assert server.transcribe(clip(0.5)).text == "eeeee"
        assert [connection.recv(1) for connection in (idle[0], *idle[-2:])] == [b""] * 3
        assert len(server.log.splitlines()) < 30 and "Too many open files" not in server.log


def test_a_reading_ends_when_its_client_leaves(puppet, clip, tmp_path):
    silence = write_media(tmp_path / "a.flac", "flac", np.zeros(16_000 * 60)).read_bytes()
    slowly = "from whisperq.audio import track; import time; own = track.weighted"
    slowly += "; track.weighted = lambda *piece: time.sleep(0.5) or own(*piece)"  # a minute for each upload
    with puppet(before=slowly) as server:
        with ExitStack() as stack:
            for _ in range(4):
                stack.enter_context(server.send(silence))
            server.holds(4)
            assert server.transcribe(clip(0.5)).text == "eeeee" and server.metric("requests_in_flight") == 4
        server.holds(0)


def test_whoever_has_read_least_goes_next():
    turns, first, order = Turns(1), Reader(), []
    turns.take(first)

    def read(reader):
        turns.take(reader)
        order.append(reader.used_s)
        turns.leave(reader)

    threads = [threading.Thread(target=read, args=[Reader(used)]) for used in (3, 1, 2)]
    for thread in threads:
        thread.start()
    until(lambda: len(turns._waiting) == 3)
    turns.leave(first)
    for thread in threads:
        thread.join()
    assert order == [1, 2, 3]
