"""Against vLLM itself. Set VLLM_PYTHON to the python of an environment that has it, with its `audio` extra."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import TINY

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.options import Placement
from whisperq.runtimes import RUNTIMES, Variant, place
from whisperq.runtimes.vllm.settings import Settings

PYTHON = os.environ.get("VLLM_PYTHON", "")
LOCAL = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON, reason="needs vLLM, named by VLLM_PYTHON")]

LONGEST_TEXTS = """
import json, sys, numpy, vllm

arguments, prefix = json.loads(sys.argv[1])
llm = vllm.LLM(**arguments, enforce_eager=True)
prompt = {"prompt_token_ids": prefix, "multi_modal_data": {"audio": (numpy.zeros(16_000, "float32"), 16_000)}}
sampling = vllm.SamplingParams(temperature=0, ignore_eos=True, max_tokens=arguments["max_model_len"] - len(prefix))
llm.enqueue([prompt] * arguments["max_num_seqs"], sampling, use_tqdm=False)
finished = []
while llm.llm_engine.has_unfinished_requests():
    finished += filter(None, [sum(output.finished for output in llm.llm_engine.step())])
print("finished together:", finished)
"""


def test_a_whole_batch_of_the_longest_texts_runs_at_once():
    variant = place(Variant(model := open_checkpoint(TINY), batch_size=32), Placement(runtime_python=PYTHON))
    settings = Settings.of(variant, RUNTIMES["vllm"].memory_needed(variant))
    command = [PYTHON, "-c", LONGEST_TEXTS, json.dumps([settings.arguments, model.vocabulary.prefix("en")])]
    env = os.environ | LOCAL | settings.environment | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "finished together: [32]" in done.stdout, done.stdout[-3000:] + done.stderr[-3000:]


@contextmanager
def served(command, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | LOCAL | {"PATH": f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"}
    with log.open("w") as file:
        line = f"{command} --host 127.0.0.1 --port {port}"
        server = subprocess.Popen(line, shell=True, env=env, stdout=file, stderr=file, start_new_session=True)
    try:
        while "Application startup complete" not in (text := log.read_text()):
            assert server.poll() is None, text[-3000:]
            time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_the_reports_command_serves_the_text_that_was_scored(tmp_path):
    options = {"data": "demo", "limit": 2}
    offline = whisperq.evaluate(TINY, runtime_python=PYTHON, batch_size=2, out=tmp_path / "offline", **options)
    with served(offline["float"].serve_command, tmp_path / "server.log") as url:
        online = whisperq.evaluate(url, concurrency=2, out=tmp_path / "online", **options)
    ours, theirs = ({line.clip: line.text for line in report.lines} for report in (offline, online))
    assert ours == theirs and offline["float"].error_rate < 15 and offline["float"].stages_ms["features"] > 0
