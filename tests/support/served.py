"""A real `whisperq serve` process on loopback."""

import io
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families

ROUTE = "/v1/audio/transcriptions"
# What an environment with an export's packages and the server's lacks
_ABSENT = "torch transformers onnx huggingface_hub psutil scipy yaml httpx2 jinja2 filelock".split()
SLIM = ["-c", f"import sys; sys.modules.update(dict.fromkeys({_ABSENT})); from whisperq.cli import main; main()"]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class Served:
    def __init__(self, process, log, key):
        self.process, self._log, self.key = process, log, key
        until(lambda: "Serving " in self.log or process.poll() is not None, 300)
        assert process.poll() is None, self.log
        self.port = int(re.search(r":(\d+)/v1", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0, timeout=60)

    @property
    def log(self):
        return self._log.read_text()

    def transcribe(self, file, **fields):
        return self.client.audio.transcriptions.create(file=file, model="whisper-1", **fields)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"whisperq_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def holds(self, count):
        until(lambda: self.metric("requests_in_flight") == count)

    def send(self, wav, share=1, **fields):
        """A connection that has sent that share of a request's body, and reads nothing."""
        request = httpx2.Request("POST", self.url + ROUTE, data=fields, files={"file": io.BytesIO(wav)})
        body, headers = request.read(), {**request.headers, "authorization": f"Bearer {self.key}"}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(f"POST {ROUTE} HTTP/1.1\r\n{head}\r\n".encode() + body[: int(share * len(body))])
        return connection


@contextmanager
def served(*arguments, program=("-m", "whisperq"), key="", env=None):
    command = [sys.executable, *map(str, (*program, "serve", *arguments)), "--port", "0", "--threads", "1"]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as file:
        variables = os.environ | {"WHISPERQ_API_KEY": key} | (env or {})
        process = subprocess.Popen(command, stdout=file, stderr=file, env=variables)
        try:
            server = Served(process, log, key)
            with server.http, server.client:
                yield server
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(20)
            finally:
                process.kill()
