"""A worker for each program in a benchmark. All decode in English, and by default greedily with no timestamps."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from whisperq.runtimes.process.messages import Audios, Handler, Message, serve

Transcribe = Callable[[Audios], list[str]]

GREEDY = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
# Without the first, `import openvino` alone sends an event and writes an id under the home folder.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def ours(
    model: str, threads: int, kernels: str = "", mode: str = "batched", words: bool = False, **techniques: Any
) -> Transcribe:
    """`mode` is how several clips are taken: `batched`, or by `workers` with a thread each."""
    import whisperq

    os.environ["WHISPERQ_KERNELS"] = kernels
    loaded = whisperq.load(model, "onnx", threads=1 if mode == "workers" else threads, **techniques)
    pool = ThreadPoolExecutor(threads)

    def batched(audios: Audios) -> list[str]:
        return [result.text for result in loaded.transcribe_batch(audios, "en", word_timestamps=words)]

    def by_workers(audios: Audios) -> list[str]:
        return list(pool.map(lambda audio: loaded.transcribe(audio, "en", word_timestamps=words).text, audios))

    return by_workers if mode == "workers" else batched


def faster_whisper(model: str, threads: int, mode: str = "alone", options: dict[str, Any] | None = None) -> Transcribe:
    """`mode` is how several clips are taken: `alone`, `batched`, or by `workers`. `pipeline` batches one's windows."""
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]  # its converters' imports
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    workers = threads if mode == "workers" else 1
    loaded = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=threads // workers, num_workers=workers)
    pool = ThreadPoolExecutor(workers)

    def alone(audio: np.ndarray) -> str:
        return "".join(segment.text for segment in loaded.transcribe(audio, **GREEDY | (options or {}))[0])

    def batched(audios: Audios) -> list[str]:
        ends = np.cumsum([len(audio) for audio in audios]) / 16_000
        spans = [{"start": start, "end": end} for start, end in zip([0, *ends], ends, strict=False)]
        pipeline = BatchedInferencePipeline(loaded)
        segments, _ = pipeline.transcribe(
            np.concatenate(audios), clip_timestamps=spans, batch_size=len(audios), **GREEDY
        )
        texts = [""] * len(audios)
        for segment in segments:
            texts[np.searchsorted(ends, segment.start + 0.05)] += segment.text
        return texts

    def pipelined(audio: np.ndarray) -> str:
        segments, _ = BatchedInferencePipeline(loaded).transcribe(audio, batch_size=8, **GREEDY | (options or {}))
        return "".join(segment.text for segment in segments)

    if mode == "pipeline":
        return lambda audios: list(map(pipelined, audios))
    return batched if mode == "batched" else lambda audios: list(pool.map(alone, audios))


def whisper_cpp(model: str, threads: int, flash: bool = True, spare_seconds: float | None = None) -> Transcribe:
    """With `spare_seconds`, `audio_ctx` is cut to the clip and that much more."""
    from pywhispercpp.model import Model

    settings: dict[str, Any] = {"language": "en", "no_timestamps": True, "temperature_inc": 0.0, "no_context": True}
    context: Any = {"use_gpu": False, "flash_attn": flash}
    loaded = Model(model, n_threads=threads, print_progress=False, context_params=context, **settings)

    def alone(audio: np.ndarray) -> str:
        frames = 0 if spare_seconds is None else min(1500, -(-int(len(audio) / 320 + 50 * spare_seconds) // 64) * 64)
        return " ".join(segment.text for segment in loaded.transcribe(audio, audio_ctx=frames))

    return lambda audios: list(map(alone, audios))


def openvino(model: str, threads: int, options: dict[str, Any] | None = None) -> Transcribe:
    """`options` are properties of the CPU device, such as INFERENCE_PRECISION_HINT."""
    os.environ.update(NO_TELEMETRY)
    from openvino_genai import WhisperPipeline

    # For latency it would leave out hyper-threads, and so run on fewer threads than the other programs.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    loaded = WhisperPipeline(model, "CPU", **settings | (options or {}))
    config = loaded.get_generation_config()
    config.num_beams, config.do_sample, config.return_timestamps = 1, False, False
    if config.is_multilingual:
        config.language, config.task = "<|en|>", "transcribe"

    # It copies the samples one by one, which is quicker from a list.
    return lambda audios: [loaded.generate(audio.tolist(), config).texts[0] for audio in audios]


def openvino_precision() -> str:
    """What OpenVINO computes float layers in on this CPU by default: f32, bf16 or f16."""
    os.environ.update(NO_TELEMETRY)
    from openvino import Core

    return str(Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name())


def sherpa_onnx(model: str, threads: int, spare_seconds: float | None = None) -> Transcribe:
    """It encodes the clip and `spare_seconds` more, by default 10, up to the window's 30."""
    os.environ.update(NO_TELEMETRY)
    from sherpa_onnx import OfflineRecognizer

    files = (f"{model}/{name}" for name in ("encoder.onnx", "decoder.onnx", "tokens.txt"))
    frames = -1 if spare_seconds is None else max(1, round(100 * spare_seconds))
    loaded = OfflineRecognizer.from_whisper(*files, language="en", num_threads=threads, tail_paddings=frames)

    def alone(audio: np.ndarray) -> str:
        stream = loaded.create_stream()
        stream.accept_waveform(16_000, audio)
        loaded.decode_stream(stream)
        return str(stream.result.text)

    return lambda audios: list(map(alone, audios))


def transformers_float(model: str, threads: int, dtype: str = "float32") -> Transcribe:
    import torch
    import transformers

    torch.set_num_threads(threads)
    processor = transformers.WhisperProcessor.from_pretrained(model)
    loaded = transformers.WhisperForConditionalGeneration.from_pretrained(model, dtype=getattr(torch, dtype))

    def transcribe(audios: Audios) -> list[str]:
        features = processor(audios, sampling_rate=16_000, return_tensors="pt").input_features.to(loaded.dtype)
        return list(processor.batch_decode(loaded.generate(features, language="en"), skip_special_tokens=True))

    return transcribe


PROGRAMS: dict[str, Callable[..., Transcribe]] = {
    program.__name__: program
    for program in (ours, faster_whisper, whisper_cpp, openvino, sherpa_onnx, transformers_float)
}


def load(request: Message) -> tuple[Message, Handler]:
    transcribe = PROGRAMS[request.pop("program")](**request)

    def timed(_: Message, audios: Audios) -> Message:
        started = time.perf_counter()
        texts = transcribe(audios)
        return {"texts": texts, "seconds": time.perf_counter() - started}

    return {}, timed


if __name__ == "__main__":
    serve(load)
