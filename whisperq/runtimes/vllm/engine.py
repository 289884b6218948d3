"""Starting vLLM's offline engine in its worker, and asking it for tokens."""

import math
import re
import sys
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whisperq.checkpoint import FLOAT
from whisperq.decoding import Decoded, Engine, Execution, Kernels, Options, Rules, Stopwatch, Window
from whisperq.decoding.rules import language_tokens
from whisperq.errors import InputError
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.runtimes.variant import Variant
from whisperq.runtimes.vllm.settings import Settings

_FP8_CAPABILITY = [8, 9]
_WEIGHT_ONLY_KERNELS = re.compile("Marlin|Humming|W8A16")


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
    def __init__(self, variant: Variant, native: bool, settings: Settings) -> None:
        checkpoint = self._checkpoint = variant.checkpoint
        command = [variant.runtime_python or sys.executable, str(Path(__file__).with_name("worker.py"))]
        self._worker = WorkerProcess(f"vLLM ({checkpoint.name})", command, settings.environment)
        weakref.finalize(self, self._worker.close)
        facts = self._worker.ask({"arguments": settings.arguments, "feature_workers": settings.feature_workers})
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
        detected: list[tuple[str, float] | None] = [None] * len(windows)
        if unknown := [
            at for at, window in enumerate(windows) if window.detects
        ]:  # a second encoder pass, as it serves
            codes = language_tokens(vocabulary, options)
            asked = [windows[index] for index in unknown]
            starts = [[vocabulary.start]] * len(asked)
            found = self._generate(asked, starts, watch, max_tokens=1, allowed_token_ids=list(codes), logprobs=0)
            for index, tokens, logprob in zip(unknown, found["tokens"], found["logprobs"], strict=True):
                detected[index] = codes[tokens[0]], math.exp(logprob)
        languages = list(map(Window.language_given, windows, detected))
        rules = Rules(vocabulary, self._checkpoint.shape.text_positions, options, windows[0])
        prefixes = list(map(rules.prefix, windows, languages))
        sampling = {"temperature": options.temperature, "max_tokens": rules.max_tokens, "stop_token_ids": [end]}
        written = self._generate(windows, prefixes, watch, **sampling)["tokens"]
        return [
            Decoded(tuple(own[:-1]), code, "eos", detected=heard)
            if own[-1] == end
            else Decoded(tuple(own), code, "max_tokens", detected=heard)
            for own, code, heard in zip(written, languages, detected, strict=True)
        ]

    def _generate(
        self, windows: Sequence[Window], prefixes: list[list[int]], watch: Stopwatch, **sampling: Any
    ) -> dict[str, Any]:
        started = time.perf_counter()
        reply = self._worker.ask({"prefixes": prefixes, "sampling": sampling}, [window.audio for window in windows])
        watch.excluded += time.perf_counter() - started - reply["seconds"]  # our pipe is no cost of vLLM's
        watch.seconds["features"] += reply["feature_seconds"]
        return reply
