"""One variant in a process of its own, so that its memory and its threads are its own.

Times are taken here, so the pipe to the parent is in none of them. A reply has, for each clip, the fields of
its `Line` that only the worker knows.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from whisperq.checkpoint import open_checkpoint
from whisperq.data.windows import split_at_pauses
from whisperq.decoding.engine import Execution
from whisperq.decoding.transcript import SETUP
from whisperq.languages import UNSPACED
from whisperq.runtimes import open_model
from whisperq.runtimes.settings import Settings
from whisperq.runtimes.wire import Audios, Handler, Message, serve

_RESULT_FIELDS = "text language generated_tokens stop_reason windows unfolded_windows retried_windows choices".split()


def load(request: Message) -> tuple[Message, Handler]:
    return _load_server(request["endpoint"]) if "endpoint" in request else _load_model(request)


def _load_model(request: Message) -> tuple[Message, Handler]:
    settings = Settings(**request["settings"])
    if settings.runtime == "ctranslate2":  # it imports these for its converters, which would count as its memory
        hidden = dict.fromkeys({"torch", "transformers"} - set(sys.modules))
        sys.modules.update(hidden)  # type: ignore[arg-type]
        import_module("ctranslate2")
        for name in hidden:
            del sys.modules[name]
    model = open_model(open_checkpoint(Path(request["folder"])), settings, bare_clips=True)

    def transcribe(request: Message, audios: Audios) -> Message:
        for _ in range(3):  # a call that had to record a graph for a new shape is a warm-up, and is run again
            results = model.transcribe_batch(audios, request["languages"], batch_size=request["batch_size"])
            if SETUP not in results[0].stages_s:
                break
        times = {
            "latency_ms": _ms(results[0].elapsed_s),
            "busy_ms": _ms(results[0].elapsed_s / len(audios)),
            "stages_ms": {stage: _ms(seconds) for stage, seconds in results[0].stages_s.items()} or None,
        }
        clips = [
            {field: getattr(result, field) for field in _RESULT_FIELDS}
            | {"drafting": result.drafting and asdict(result.drafting), **times}
            for result in results
        ]
        return {"clips": clips, "peak_memory_bytes": model.engine.peak_memory_bytes()}

    return asdict(model.execution), transcribe


def _load_server(fields: Message) -> tuple[Message, Handler]:
    from whisperq.runtimes.server import Answer, Client, Endpoint, to_wav

    client = Client(Endpoint(**fields))

    def send(wavs: list[bytes], language: str | None) -> list[Answer]:
        return [client.transcribe(wav, language) for wav in wavs]

    def transcribe(request: Message, audios: Audios) -> Message:
        # The same windows as in the vllm runtime, encoded before any clock starts.
        wavs = [[to_wav(window) for _, window in split_at_pauses([audio])] for audio in audios]
        with ThreadPoolExecutor(request["concurrency"]) as pool:
            answered = list(pool.map(send, wavs, request["languages"]))
        latencies = [sum(answer.ended - answer.started for answer in answers) for answers in answered]
        wall = time_covered([(answer.started, answer.ended) for answers in answered for answer in answers])
        clips = [
            {
                "text": ("" if language in UNSPACED else " ").join(answer.text for answer in answers),
                "language": language,
                "generated_tokens": None,
                "stop_reason": None,
                "windows": len(answers),
                "retries": sum(answer.retries for answer in answers),
                "latency_ms": _ms(latency),
                "busy_ms": _ms(wall * latency / sum(latencies)),
                "stages_ms": None,
            }
            for answers, latency, language in zip(answered, latencies, request["languages"], strict=True)
        ]
        return {"clips": clips, "peak_memory_bytes": None}

    return asdict(Execution("server", "remote", Endpoint.scheme, "unknown")), transcribe


def time_covered(spans: Sequence[tuple[float, float]]) -> float:
    """How long at least one span was open. Failed attempts and the waits after them are not among the spans."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _ms(seconds: float) -> float:
    return round(1000 * seconds, 3)


if __name__ == "__main__":
    serve(load)
