"""One variant in a process of its own, so that its memory and its threads are its own.

Times are taken here, so the pipe to the parent is in none of them.
"""

from dataclasses import asdict
from pathlib import Path

from whisperq.checkpoint import open_checkpoint
from whisperq.machine import peak_memory_bytes
from whisperq.runtimes import open_model
from whisperq.runtimes.settings import Settings
from whisperq.runtimes.wire import Audios, Handler, Message, serve

_RESULT_FIELDS = ("text", "language", "generated_tokens", "stop_reason", "windows", "unfolded_windows")


def load(request: Message) -> tuple[Message, Handler]:
    model = open_model(open_checkpoint(Path(request["folder"])), Settings(**request["settings"]))

    def transcribe(request: Message, audios: Audios) -> Message:
        results = model.transcribe_batch(audios, request["languages"], batch_size=request["batch_size"])
        return {
            "clips": [{field: getattr(result, field) for field in _RESULT_FIELDS} for result in results],
            "elapsed_s": results[0].elapsed_s,
            "stages_s": results[0].stages_s,
            "peak_memory_bytes": peak_memory_bytes() if model.execution.device == "cpu" else None,
        }

    return asdict(model.execution), transcribe


if __name__ == "__main__":
    serve(load)
