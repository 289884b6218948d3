"""A variant that is a URL, against a loopback server that really transcribes."""

import io
import json
import threading
import time
import wave
from functools import cache

import httpx2
import numpy as np
import pytest
from command_line import cli
from helpers import TINY
from loopback import Handler, serving

import whisperq
from whisperq.runtimes.server.client import Client, is_this_machine, key_for, timed_client
from whisperq.runtimes.variant import Endpoint
from whisperq.system import retries


def test_servers_are_compared_at_each_concurrency(tmp_path):
    model, state, lock = whisperq.load(TINY, fold=16), {"open": 0, "most": 0, "count": 0}, threading.Lock()
    names, turn = set(), threading.Lock()

    @cache
    def hear(content, language):
        with wave.open(io.BytesIO(content)) as file:
            audio = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
        return model.transcribe(audio, language).text

    class Transcriber(Handler):
        def do_POST(self):
            form = self.form()
            if (self.path, self.headers["Authorization"]) != ("/v1/audio/transcriptions", "Bearer sesame"):
                return self.reply({}, 401)
            with lock:
                state["count"] += 1
                if state["count"] == 3:  # the first timed request
                    return self.reply({}, 429, {"Retry-After": 0})
                state["open"] += 1
                state["most"] = max(state["most"], state["open"])
            time.sleep(0.1)  # so that requests overlap, also where the text is known
            names.add(form["model"].decode())
            with turn:
                text = hear(form["file"], form["language"].decode())
            with lock:
                state["open"] -= 1
            return self.reply({"text": " ".join(text.split()[: 4 if form["model"] == b"deaf" else None])})

    with serving(Transcriber) as url:
        variants = [f"{url},served-model=whole,key-env=KEY", f"{url}/v1,key-env=KEY,served-model=deaf"]
        options = ["--data", "demo", "--limit", 6, "--concurrency", "1,3", "--out", tmp_path]
        done = cli("evaluate", *variants, *options, env={"KEY": "sesame"})
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    found = [(row["name"], row["concurrency"], row["kernels"], row["verdict"]) for row in report["variants"]]
    assert found == [
        ("whole", 1, "unknown", "baseline"),
        ("deaf", 1, "unknown", "hurts-accuracy"),
        ("whole@c3", 3, "unknown", "baseline"),
        ("deaf@c3", 3, "unknown", "hurts-accuracy"),
    ]
    first = report["variants"][0]
    assert first["error_rate"] < 15 and first["latency_ms"]["p95"] >= first["latency_ms"]["p50"] and first["rtfx"] > 0
    assert (first["size_bytes"], first["peak_memory_bytes"], first["ms_per_token"]) == (None, None, None)
    assert (names, state["most"]) == ({"whole", "deaf"}, 3)
    assert "p95" in (tmp_path / "report.md").read_text()
    assert any(note.startswith("1 request(s) failed") for note in report["notes"])
    assert not any("sesame" in path.read_text() for path in tmp_path.iterdir())


def ask(monkeypatch, *script):
    """Each request gets the next of `script`. Returns (the answer, when each request came)."""
    monkeypatch.setattr(retries, "_FIRST_WAIT_S", 0.01)
    monkeypatch.setenv("WHISPERQ_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("KEY", "sesame")
    steps, arrivals = iter(script), []

    class Scripted(Handler):
        def do_POST(self):
            self.body()
            arrivals.append(time.perf_counter())
            step = next(steps)
            if step in ("stall", "drop"):
                time.sleep(3 if step == "stall" else 0)
                self.close_connection = True
            else:
                self.reply(*step)

    with serving(Scripted) as url:
        return Client(Endpoint.parse(url, None, "KEY")).transcribe(b"audio", "en"), arrivals


def test_faults_are_retried_outside_the_timing(monkeypatch):
    answer, arrivals = ask(monkeypatch, ({}, 503), "stall", "drop", ({}, 429), ({"text": " Hello. "},))
    assert (answer.text, answer.retries) == ("Hello.", 4)
    assert arrivals[3] < answer.started < arrivals[4] < answer.ended


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([({}, 500)] * 5, r"failed 5 times \(HTTP 500\)"),
        ([({}, 401)], "Put its key in .*key-env=NAME"),
        ([({"error": "no model for sesame"}, 404)], r"no model for \*\*\*.*served-model"),
        ([({}, 413)], r"too large \(HTTP 413\).*upload limit"),
        ([(b"<html>",)], "sent no transcript"),
        ([({}, 307, {"Location": "/elsewhere"})], "HTTP 307"),
    ],
)
def test_a_server_that_will_not_answer_is_explained(monkeypatch, script, message):
    with pytest.raises(whisperq.WhisperqError, match=message):
        ask(monkeypatch, *script)


def hear(audios, listing=({}, 404), suffix="", delay=0.0, key_env=None, **request):
    """(the deviations, the clips, each GET's path and key, each POST's form)"""
    lookups, forms = [], []

    class Listing(Handler):
        def do_GET(self):
            lookups.append((self.path, self.headers["Authorization"]))
            self.reply(*listing)

        def do_POST(self):
            forms.append(self.form())
            time.sleep(delay)
            self.reply({"text": "heard"})

    with serving(Listing) as url:
        execution, handle = timed_client(Endpoint.parse(url + suffix, None, key_env))
        reply = handle({"languages": ["en"] * len(audios), "concurrency": None, **request}, audios)
    return execution["deviations"], reply["clips"], lookups, forms


def listing_of(*models):
    return ({"data": [model if isinstance(model, dict) else {"id": model} for model in models]},)


SECOND = np.zeros(16_000, np.float32)


@pytest.mark.parametrize(
    ("listing", "name"),
    [
        (listing_of("ours"), "ours"),
        (listing_of("chat", "gpt-4o-transcribe", "org/Whisper-small"), "org/Whisper-small"),
        (listing_of("chat", {"id": "ears", "task": "automatic-speech-recognition"}), "ears"),
        (listing_of(), "whisper-1"),
        (({}, 404), "whisper-1"),
        (({}, 501), "whisper-1"),
        ((b"<html>",), "whisper-1"),
    ],
)
def test_every_request_names_a_model(monkeypatch, listing, name):
    monkeypatch.setenv("KEY", "sesame")
    [deviation], _, lookups, forms = hear([SECOND] * 2, listing, "/asr/v1?version=2", key_env="KEY")
    assert [form["model"] for form in forms] == [name.encode()] * 2 and "prompt" not in forms[0]
    assert lookups == [("/asr/v1/models?version=2", "Bearer sesame")]
    assert deviation.startswith(f"model {name} ") and ("assumed" in deviation) == (name == "whisper-1")


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (listing_of("whisper-a", "chat", "whisper-b"), "several models: whisper-a, whisper-b. .*served-model"),
        (listing_of("a", "b"), "several models: a, b"),
        (({}, 403), "HTTP 403.*key-env.*served-model"),
    ],
)
def test_a_model_is_not_guessed(listing, message):
    with pytest.raises(whisperq.InputError, match=message):
        hear([SECOND], listing)


def test_a_long_recording_is_one_request_with_the_prompt_and_more_time(monkeypatch):
    monkeypatch.setenv("WHISPERQ_REQUEST_TIMEOUT", "0.5")
    _, [clip], _, [form] = hear([np.tile(SECOND, 70)], delay=0.7, prompt="Söhne")
    assert (len(form["file"]), form["prompt"].decode()) == (44 + 70 * 32_000, "Söhne")
    assert (clip["text"], clip["retries"]) == ("heard", 0)


def test_among_local_rows_a_calls_clips_go_one_after_another():
    _, clips, _, _ = hear([SECOND] * 3, delay=0.05)
    assert clips[0]["latency_ms"] == pytest.approx(sum(clip["busy_ms"] for clip in clips), abs=0.01)
    assert clips[0]["latency_ms"] >= 150


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_size": 8}, "use --concurrency"), ({"fold": 16}, "cannot fold"), ({"concurrency": 9}, "cannot keep 9")],
)
def test_what_a_server_cannot_do_is_refused_before_any_request(tmp_path, options, message):
    with serving(Handler) as url, pytest.raises(whisperq.InputError, match=message):
        whisperq.evaluate(url, data="demo", limit=2, out=tmp_path, **options)


@pytest.fixture
def other_keys(monkeypatch):
    monkeypatch.setenv("WHISPERQ_API_KEY", "serve's own")
    monkeypatch.setenv("OPENAI_API_KEY", "openai's")
    monkeypatch.setenv("VLLM_API_KEY", "vllm's")


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "openai's"),
        ("https://EU.api.openai.com", "openai's"),
        ("http://api.openai.com", ""),
        ("https://api.openai.com.example", ""),
        ("https://notapi.openai.com", ""),
        ("https://host.example/api.openai.com", ""),
    ],
)
def test_a_server_gets_only_the_key_that_is_named_for_it(other_keys, url, key):
    assert key_for(httpx2.URL(url), None)[1] == key
    assert key_for(httpx2.URL(url), "VLLM_API_KEY")[1] == "vllm's"


def test_a_key_that_is_given_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(whisperq.InputError, match="key-env names no environment variable") as refusal:
        Endpoint.parse("http://127.0.0.1", None, "sk-secret")
    assert "secret" not in str(refusal.value)


def test_a_refusal_says_which_key_was_sent_or_withheld(other_keys):
    sent = []

    class Locked(Handler):
        def do_POST(self):
            self.body()
            sent.append(self.headers["Authorization"])
            self.reply({}, 401)

    with serving(Locked) as url:
        for variable, message in (("VLLM_API_KEY", "sent the key in VLLM_API_KEY"), (None, "URL,key-env=NAME")):
            with pytest.raises(whisperq.InputError, match=message):
                Client(Endpoint.parse(url, None, variable)).transcribe(b"audio", "en")
    assert sent == ["Bearer vllm's", None]


def test_a_proxy_is_used_for_other_machines_only(monkeypatch):
    def saying(text):
        class Fixed(Handler):
            def do_POST(self):
                self.body()
                self.reply({"text": text})

        return serving(Fixed)

    with saying("direct") as url, saying("proxied") as proxy:
        for name, value in (("http_proxy", proxy), ("all_proxy", proxy), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
        urls = url, url.replace("127.0.0.1", "localhost"), "http://speech.invalid"  # the last ends at our proxy
        texts = [Client(Endpoint.parse(each, None)).transcribe(b"audio", "en").text for each in urls]
    assert texts == ["direct", "direct", "proxied"]


def test_every_name_of_this_machine_is_known():
    own = ["LOCALHOST", "asr.localhost", "127.0.0.2", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"]
    others = ["localhost.example", "192.0.2.1", "[2001:db8::1]"]
    assert [host for host in own + others if is_this_machine(httpx2.URL(f"http://{host}"))] == own
