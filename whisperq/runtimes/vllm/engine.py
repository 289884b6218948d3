"""Starting vLLM's offline engine in its worker, and asking it for tokens."""

import re
import sys
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whisperq.checkpoint import ENCODER_POSITIONS, FLOAT
from whisperq.decoding import Decoded, Engine, Execution, Kernels, Options, Rules, Stopwatch, Window
from whisperq.errors import InputError
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.runtimes.variant import Variant
from whisperq.system.machine import gpu_memory, visible_card

_FP8_CAPABILITY = [8, 9]
_WEIGHT_ONLY_KERNELS = re.compile("Marlin|Humming|W8A16")
_PAGE_SLACK = 2  # the cache is paged, and vLLM wants room for a whole sequence beyond what is in use


def llm_arguments(variant: Variant, memory_needed: int) -> dict[str, Any]:
    checkpoint, shape, on_gpu = variant.checkpoint, variant.checkpoint.shape, variant.on_gpu
    arguments = {
        "model": str(checkpoint.folder.resolve()),
        # One type for all: left alone, a float32 baseline would run in bfloat16 beside float16 candidates.
        "dtype": "float16" if on_gpu else "bfloat16",
        "max_model_len": shape.text_positions,
        "max_num_seqs": variant.batch_size,
        # Also the encoder's budget for one step. Under 1,500, vLLM does not start.
        "max_num_batched_tokens": variant.batch_size * max(ENCODER_POSITIONS, shape.text_positions),
        "limit_mm_per_prompt": {"audio": 1},
        # Off by default for quantized models, which then run on uninitialised scales without a word.
        "model_loader_extra_config": {"enable_weights_track": True},
        # What the batch needs, and not 92% of the card, so that variants can share it.
        "kv_cache_memory_bytes": _PAGE_SLACK * shape.cache_bytes(variant.batch_size + 1, bytes_a_value=2),
        "gpu_memory_utilization": 0.1,  # on a CPU, of main memory; only checked against what is free
        "quantization": variant.quantization,
    }
    if on_gpu and (memory := gpu_memory(variant.device)):
        arguments["gpu_memory_utilization"] = min(0.9, memory_needed / memory.total)
    return arguments


def describe(scheme: str, native: bool, facts: dict[str, Any]) -> Execution:
    names = facts["kernel_names"]
    kernels: Kernels = "native" if names or scheme == FLOAT else "unknown"
    deviations = ["no token suppression", "no repetition guard", f"{facts['dtype']} activations"]
    if not native:
        kernels = "emulated"
    elif "fp8" in scheme or any("fp8" in name.lower() for name in names):
        fp8_names = [name for name in names if "fp8" in name.lower() or scheme != "mixed"]
        if (facts["capability"] or []) < _FP8_CAPABILITY or any(map(_WEIGHT_ONLY_KERNELS.search, fp8_names)):
            kernels = "weight-only"
            deviations.append("FP8 activations are not rounded, so a card with FP8 arithmetic will give another WER")
    if names:
        deviations.append(f"kernels: {', '.join(names)}")
    return Execution("vllm", facts["device"], scheme, kernels, tuple(deviations))


class VllmEngine(Engine):
    def __init__(self, variant: Variant, native: bool, memory_needed: int) -> None:
        checkpoint = self._checkpoint = variant.checkpoint
        environment = {"OMP_NUM_THREADS": str(variant.threads), "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
        if variant.device != "cpu" and (card := visible_card(variant.device)):
            environment["CUDA_VISIBLE_DEVICES"] = card
        command = [variant.runtime_python or sys.executable, str(Path(__file__).with_name("worker.py"))]
        self._worker = WorkerProcess(f"vLLM ({checkpoint.name})", command, environment)
        weakref.finalize(self, self._worker.close)
        facts = self._worker.ask({"arguments": llm_arguments(variant, memory_needed)})
        if facts["device"] != variant.device.partition(":")[0]:
            raise InputError(f"This build of vLLM runs on {facts['device']}. Pass --device {facts['device']}.")
        # On a CPU, vLLM hands the linear layers' weights to oneDNN, where they cannot be counted.
        self._weight_bytes = int(facts["weight_bytes"]) if facts["device"] == "cuda" else None
        self.execution = describe(variant.scheme, native, facts)

    def peak_memory_bytes(self) -> int | None:
        """The weights alone. The rest is a reservation that we chose, and says nothing about the model."""
        return self._weight_bytes

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        vocabulary, end = self._checkpoint.vocabulary, self._checkpoint.vocabulary.end
        languages = [window.language or "" for window in windows]
        if unknown := [at for at, code in enumerate(languages) if not code]:  # a second encoder pass, as it serves
            codes = {index: code for code, index in vocabulary.languages.items()}
            asked = [windows[index] for index in unknown]
            starts = [[vocabulary.start]] * len(asked)
            found = self._generate(asked, starts, watch, max_tokens=1, allowed_token_ids=list(codes))
            for index, tokens in zip(unknown, found, strict=True):
                languages[index] = codes[tokens[0]]
        rules = Rules(vocabulary, self._checkpoint.shape.text_positions, options, windows[0])
        prefixes = list(map(rules.prefix, windows, languages))
        written = self._generate(windows, prefixes, watch, max_tokens=rules.max_tokens, stop_token_ids=[end])
        return [
            Decoded(tuple(own[:-1]), code, "eos") if own[-1] == end else Decoded(tuple(own), code, "max_tokens")
            for own, code in zip(written, languages, strict=True)
        ]

    def _generate(
        self, windows: Sequence[Window], prefixes: list[list[int]], watch: Stopwatch, **sampling: Any
    ) -> list[list[int]]:
        started = time.perf_counter()
        reply = self._worker.ask({"prefixes": prefixes, "sampling": sampling}, [window.audio for window in windows])
        watch.excluded += time.perf_counter() - started - reply["seconds"]  # our pipe is no cost of vLLM's
        return list(reply["tokens"])
