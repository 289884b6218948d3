"""What the real process refuses, and that it goes on afterwards."""

import socket

import numpy as np
import openai
import pytest
from media import tone, write_media
from served import ROUTE, until

pytestmark = pytest.mark.xdist_group("guarded")
KEY = "open-sesame"
PAGE = "https://app.example"


@pytest.fixture(scope="module")
def server(puppet):
    impatient = "from whisperq.serving import request as upload; upload._PATIENCE_S = 1"
    flags = "--max-upload-mb", 1, "--max-seconds", 10, "--allow-origin", f"{PAGE.upper()}:443/"
    with puppet(*flags, before=impatient, key=KEY) as running:
        running.http.headers["Authorization"] = f"Bearer {KEY}"
        yield running
        running.holds(0)
        assert "Traceback" not in running.log and "error" not in running.log and KEY not in running.log


def refused(server, file, **fields):
    with pytest.raises(openai.APIStatusError) as caught:
        server.transcribe(file, **fields)
    error = caught.value
    assert set(error.body) == {"message", "type", "param", "code"} and error.type == "invalid_request_error"
    return error.status_code, error.code, error.param


def test_a_file_that_is_cut_short_is_refused(server, clip):
    assert refused(server, clip(2)[:40_000]) == (400, "invalid_audio", "file")


def test_the_key_guards_all_but_the_probes(server, clip):
    assert server.transcribe(clip(0.5)).text == "eeeee"
    for wrong in ("open", KEY + "x"):
        with pytest.raises(openai.AuthenticationError, match="missing or wrong"):
            server.client.with_options(api_key=wrong).audio.transcriptions.create(file=clip(1), model="a")
    for header in (b"", KEY.encode(), "Bearer é".encode()):
        paths = "/v1/models", "/v1/models/a", "/else", "/health", "/metrics"
        statuses = [server.http.get(path, headers={"Authorization": header}).status_code for path in paths]
        assert statuses == [401, 401, 401, 200, 200]
    assert server.metric("requests_total", route=ROUTE, status="401") == 2


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"response_format": "diarized_json"}, "response_format"),
        ({"language": "klingon"}, "language"),
        ({"language": "fr"}, "language"),  # this model lacks it
        ({"language": "en", "languages": ["de"]}, "languages"),
        ({"temperature": 1.5}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"temperature": "warm"}, "temperature"),
        ({"temperature": 0.5}, "temperature"),  # this runtime cannot sample
        ({"response_format": "verbose_json", "timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"response_format": "verbose_json", "timestamp_granularities": ["letter"]}, "timestamp_granularities"),
        ({"timestamp_granularities": ["segment"]}, "timestamp_granularities"),
        ({"include": ["logprobs"]}, "include"),
        ({"chunking_strategy": {"type": "server_vad"}}, "chunking_strategy"),
        ({"prompt": "a" * 70_000}, None),
    ],
)
def test_a_bad_field_is_named(server, clip, fields, param):
    assert refused(server, clip(1), **fields)[::2] == (400, param)


def test_a_body_that_is_no_form_with_one_file(server, clip):
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    for body in (
        {},
        {"json": {"file": "/etc/hostname"}},
        {"files": {"file": (None, "/etc/hostname")}},
        {"files": {"audio": clip(1)}},
        {"files": [("file", clip(1)), ("file", clip(1))]},
        {"content": clip(1), "headers": multipart},
        {"content": b"--x\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\nRIFF", "headers": multipart},
        {"content": b"a", "headers": {"Content-Type": "multipart/form-data"}},
    ):
        response = server.http.post(ROUTE, **body)
        assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    for path, status in ((ROUTE, 405), ("/v1/chat/completions", 404)):
        response = server.http.get(path)
        assert (response.status_code, response.json()["error"]["code"]) == (status, "unknown_url")


@pytest.mark.parametrize("stream", [False, True])
def test_junk_gets_400_whatever_its_name(server, clip, stream):
    for junk in (b"", b"not audio", bytes(range(256)) * 40, clip(1)[:44]):
        for name in ("a.wav", "a.gsm"):
            assert refused(server, (name, junk), stream=stream) == (400, "invalid_audio", "file")


def test_an_upload_opens_no_other_file_or_address(server, tmp_path):
    other = write_media(tmp_path / "other.ts", "mp2", tone(1) * (np.arange(16_000) < 4000))
    assert server.transcribe(other).text
    with socket.create_server(("127.0.0.1", 0)) as ours:
        ours.setblocking(False)
        for target in (other, other.as_uri(), f"http://127.0.0.1:{ours.getsockname()[1]}/other.ts"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            concat = f"ffconcat version 1.0\nfile {target}\n"
            for upload in (("a.m3u8", playlist.encode()), ("a.ffconcat", concat.encode()), (str(target), b"")):
                assert refused(server, upload)[:2] == (400, "invalid_audio")
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_too_much_gets_413_before_any_decoding(server, clip, tmp_path):
    before, large = server.metric("batch_windows_count"), clip(40)
    assert refused(server, large) == (413, "file_too_large", "file")
    with server.send(large, share=0) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    start = b"--x\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\n"
    unstated = {"content": iter([start, large]), "headers": {"Content-Type": "multipart/form-data; boundary=x"}}
    assert server.http.post(ROUTE, **unstated).status_code == 413
    for file in (clip(11), write_media(tmp_path / "live.webm", "libopus", tone(11), live="1")):
        assert refused(server, file) == (413, "audio_too_long", "file")
    assert server.metric("batch_windows_count") == before


def test_an_upload_that_stalls_or_breaks_off_gives_up_its_place(server, clip):
    with server.send(clip(1), share=0.5) as stalled:
        server.send(clip(1), share=0.5).close()
        assert stalled.recv(12) == b"HTTP/1.1 408"
    until(lambda: server.metric("requests_total", status="499") == 1)
    server.holds(0)


def test_a_runtime_with_no_timestamp_rules_gives_a_segment_for_each_window(server, clip):
    [segment] = server.transcribe(clip(2), response_format="verbose_json").segments
    assert (segment.start, segment.end, segment.avg_logprob) == (0, 2, None)
    assert "00:00:00,000 --> 00:00:02,000" in server.transcribe(clip(2), response_format="srt")


def test_stream_is_ignored_with_a_timed_format_as_whisper_1_ignores_it(server, clip):
    fields = {"model": "whisper-1", "response_format": "verbose_json", "stream": "true"}
    reply = server.http.post(ROUTE, data=fields, files={"file": ("a.wav", clip(0.5))})
    assert reply.status_code == 200 and reply.json()["segments"]


def test_only_a_named_page_may_call(server, clip):
    def allowed(origin):
        asked = {"Origin": origin, "Access-Control-Request-Method": "POST", "Authorization": ""}
        reply = server.http.options(ROUTE, headers=asked | {"Access-Control-Request-Headers": "authorization"})
        return reply.status_code, reply.headers.get("access-control-allow-origin")

    assert allowed(PAGE) == (200, PAGE) and allowed("https://other.example")[1] is None
    refusal = server.http.post(ROUTE, headers={"Origin": PAGE, "Authorization": "Bearer wrong"})
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, PAGE)
