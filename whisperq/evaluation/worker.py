"""One variant in a process of its own, so that its memory and its threads are its own.

Times are taken here, so the pipe to the parent is in none of them. A reply has, for each clip, the fields of
its `Line` that only the worker knows.
"""

from dataclasses import asdict
from pathlib import Path

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.decoding.techniques import Techniques
from whisperq.decoding.transcript import SETUP
from whisperq.errors import WhisperqError
from whisperq.runtimes import Endpoint, ExternalModel, Variant, open_model, runtime_of
from whisperq.runtimes.process.messages import Audios, Handler, Message, milliseconds, serve
from whisperq.runtimes.table import EXTERNAL_RUNTIMES

_RESULT_FIELDS = "text language generated_tokens stop_reason windows unfolded_windows retried_windows choices".split()
_PLAIN_FIELDS = "runtime device threads runtime_python quantization batch_size".split()


def to_message(variant: Variant) -> Message:
    model = variant.model
    kind = "endpoint" if variant.served else "external"
    where = {"folder": str(model.folder)} if isinstance(model, Checkpoint) else {kind: asdict(model)}
    techniques = asdict(variant.techniques)
    return {**where, "plain": {name: getattr(variant, name) for name in _PLAIN_FIELDS}, "techniques": techniques}


def load(request: Message) -> tuple[Message, Handler]:
    """(the variant's execution, what answers its calls). With `probing`, a server that is down is not waited for."""
    if "endpoint" in request:
        from whisperq.runtimes.server.client import timed_client

        return timed_client(Endpoint(**request["endpoint"]), request.get("probing", False))
    if "external" in request:
        variant = Variant(ExternalModel(**request["external"]), **request["plain"])
        runtime_of(variant).enter_worker()
        return EXTERNAL_RUNTIMES[variant.runtime].timed(variant)
    techniques = Techniques(**request["techniques"])
    variant = Variant(open_checkpoint(Path(request["folder"])), techniques=techniques, **request["plain"])
    runtime_of(variant).enter_worker()
    model = open_model(variant, levelled=True)

    def transcribe(request: Message, audios: Audios) -> Message:
        languages, size, prompt = request["languages"], request["batch_size"], request.get("prompt")
        size = max(size, model.engine.batch_size)  # for the sections of a long recording
        among = request.get("among") or None
        for _ in range(3):  # a call that had to record a graph for a new shape is a warm-up, and is run again
            results = model.transcribe_batch(audios, languages, batch_size=size, prompt=prompt, languages=among)
            if SETUP not in results[0].stages_s:
                break
        else:
            raise WhisperqError(f"{variant.runtime} still compiles on its third try at a batch, so it cannot be timed.")
        times = {
            "latency_ms": milliseconds(results[0].elapsed_s),
            "busy_ms": milliseconds(results[0].elapsed_s / len(audios)),
            "stages_ms": {stage: milliseconds(seconds) for stage, seconds in results[0].stages_s.items()} or None,
        }
        clips = [
            {field: getattr(result, field) for field in _RESULT_FIELDS}
            | {"drafting": result.drafting and asdict(result.drafting), **times}
            for result in results
        ]
        return {"clips": clips, "peak_memory_bytes": model.engine.peak_memory_bytes()}

    return asdict(model.execution), transcribe


if __name__ == "__main__":
    serve(load)
