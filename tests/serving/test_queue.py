"""Several requests at once in the real process, with a model that waits or fails on demand."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from helpers import ROOT
from served import until

sys.path.insert(0, str(ROOT / "tests/support/toys"))
from puppet_runtime import FAILS, KILLS, WAITS

pytestmark = pytest.mark.xdist_group("queue")
PLACES = 6


@pytest.fixture(scope="module")
def server(puppet):
    # The engine waits for every request that has come, however slow the machine is.
    patient = "from whisperq.serving import batcher; batcher._GATHER_S = 10"
    with puppet("--max-queue", PLACES, "--batch-size", 4, "--language", "en", before=patient) as running:
        yield running


@pytest.fixture
def held(gate, clip):
    """Keeps a server's engine busy. Inside, `ask(seconds)` adds a request to its queue, and gives a future."""

    @contextmanager
    def hold(server):
        gate.touch()
        with ThreadPoolExecutor(PLACES) as pool:

            def ask(seconds, **fields):
                before = server.metric("requests_in_flight")
                future = pool.submit(server.transcribe, clip(seconds), **fields)
                server.holds(before + 1)
                return future

            try:
                before = server.metric("batch_windows_count")
                ask.first = ask(WAITS)
                until(lambda: server.metric("batch_windows_count") > before)
                yield ask
            finally:
                gate.unlink()

    return hold


@contextmanager
def counting(server, name, **labels):
    before = server.metric(name, **labels)
    yield lambda: server.metric(name, **labels) - before


def test_waiting_requests_share_a_batch_and_a_full_queue_gets_429(server, held, clip):
    with counting(server, "batch_windows_count") as batches, held(server) as ask:
        futures = [ask(tenths / 10) for tenths in range(3, 8)]
        with pytest.raises(openai.RateLimitError, match="queue is full") as caught:
            server.transcribe(clip(1))
        assert caught.value.response.headers["retry-after"] and server.http.get("/health").json() == {"status": "ok"}
    assert [future.result().text for future in futures] == ["e" * count for count in range(3, 8)]
    assert batches() == 3  # the one that waited, four, and one


def test_a_failure_is_its_own_requests_alone(server, held, clip):
    with held(server) as ask:
        before, failing, after = ask(0.3), ask(FAILS), ask(0.4)
    assert (before.result().text, after.result().text) == ("eee", "eeee")
    assert isinstance(error := failing.exception(), openai.InternalServerError) and error.type == "server_error"
    assert "secret" not in str(error) and "out of memory in /srv/secret" in server.log
    with counting(server, "requests_total", status="503") as failures:
        with pytest.raises(openai.APIError, match="short of memory"):
            list(server.transcribe(clip(FAILS), stream=True))
        until(failures)
    assert server.transcribe(clip(0.5)).text == "eeeee"


def test_short_requests_pass_a_long_upload(server, held):
    with held(server) as ask:
        long = ask(200)
        short = ask(0.3)
        short.add_done_callback(lambda _: setattr(short, "was_first", not long.done()))
    assert short.result().text == "eee" and short.was_first
    assert 1990 < long.result().text.count("e") <= 2000


def test_a_lone_long_upload_fills_batches_with_its_own_windows(server, clip):
    with counting(server, "batch_windows_count") as batches, counting(server, "batch_windows_sum") as windows:
        server.transcribe(clip(200))
    assert batches() < windows() > 3


@pytest.mark.parametrize("stream", ["false", "true"])
def test_a_client_that_leaves_stops_costing(server, held, gate, clip, stream):
    with counting(server, "batch_windows_sum") as windows, counting(server, "requests_total", status="499") as left:
        with held(server):
            with server.send(clip(60), stream=stream):
                server.holds(2)
            server.holds(1)  # while the engine is still busy
        assert windows() == 1
        gate.touch()
        with server.send(clip(WAITS), stream=stream):
            until(lambda: windows() == 2)
        server.holds(0)  # so the engine was told, since nothing else ends its wait
        gate.unlink()
        until(lambda: left() == 2)


def test_sigterm_finishes_what_was_accepted(puppet, held):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) == 0

    with puppet() as server:
        with held(server) as ask:
            queued, streamed = ask(0.3), ask(0.4, stream=True)
            server.process.send_signal(signal.SIGTERM)
            until(lambda: not listens())
            server.process.send_signal(signal.SIGTERM)
            assert not ask.first.done()
        assert (ask.first.result().text, queued.result().text) == ("e" * 17, "eee")
        assert list(streamed.result())[-1].text == "eeee"
        assert server.process.wait(20) == 0 and "Finishing 3 accepted" in server.log


@pytest.mark.slow
def test_a_request_that_runs_out_of_time_gets_504_and_no_partial_text(puppet, clip):
    with puppet("--timeout", 0.05) as server, pytest.raises(openai.InternalServerError, match=r"504.*limit of 0\.05 s"):
        server.transcribe(clip(100))


@pytest.mark.slow
def test_a_model_that_stays_broken_ends_the_server(puppet, clip):
    with puppet() as server:
        with pytest.raises(openai.InternalServerError):
            server.transcribe(clip(KILLS))
        assert server.process.wait(20) == 1 and "The model cannot decode, so the server stops" in server.log
