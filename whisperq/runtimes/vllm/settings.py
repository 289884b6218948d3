"""The settings that vLLM is timed with, for its offline engine and as a `vllm serve` command."""

import json
import shlex
from dataclasses import dataclass
from math import ceil
from typing import Any

from whisperq.checkpoint import ENCODER_POSITIONS
from whisperq.runtimes.variant import Variant
from whisperq.system.gpu import gpu_memory, visible_card
from whisperq.system.machine import cpu_features

_PAGE = 128  # positions in a page of the cache on a CPU. A GPU's pages divide it.
_FEATURE_THREADS = 8  # the most, since in a server each may be a process with its own torch
_LOAD_TIME_NAMES = {"fp8": "fp8_per_tensor"}  # vLLM's own "fp8" is a deprecated name for it
_CARD = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Settings:
    arguments: dict[str, Any]  # of `vllm.LLM`
    environment: dict[str, str]
    feature_workers: int  # clips whose features are computed at once

    @classmethod
    def of(cls, variant: Variant, memory_needed: int) -> "Settings":
        shape, batch, on_gpu = variant.checkpoint.shape, variant.batch_size, variant.on_gpu
        arguments: dict[str, Any] = {
            "model": str(variant.checkpoint.folder.resolve()),
            "dtype": _float_type(variant),
            "max_model_len": shape.text_positions,
            "max_num_seqs": batch,
            # Also the encoder's budget for one step. Under 1,500, vLLM does not start.
            "max_num_batched_tokens": batch * max(ENCODER_POSITIONS, shape.text_positions),
            "limit_mm_per_prompt": {"audio": 1},
            # Off by default for quantized models, which then run on uninitialised scales without a word.
            "model_loader_extra_config": {"enable_weights_track": True},
            # What the batch needs, and not 92% of the card, so that variants can share it.
            "kv_cache_memory_bytes": paged_cache_bytes(variant),
        }
        if variant.quantization:
            arguments["quantization"] = _LOAD_TIME_NAMES[variant.quantization]
        feature_threads = min(variant.threads, _FEATURE_THREADS)
        workers = min(batch, feature_threads)
        if not on_gpu:
            environment = {"OMP_NUM_THREADS": str(variant.threads), "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
            return cls(arguments, environment, workers)
        memory = gpu_memory(variant.device)  # the share is only checked against what is free
        arguments["gpu_memory_utilization"] = (
            min(0.9, ceil(100 * memory_needed / memory.total) / 100) if memory else 0.1
        )
        environment = {"OMP_NUM_THREADS": str(feature_threads // workers)}  # on a GPU, only the features use them
        if card := visible_card(variant.device):
            environment[_CARD] = card
        return cls(arguments, environment, workers)

    def serve_command(self) -> str:
        """One API server computes one clip's features at a time, so there is one for each of our workers."""
        options: dict[str, Any] = self.arguments | {"api_server_count": self.feature_workers}
        words = ["vllm", "serve", options.pop("model")]
        for name, value in options.items():
            words += [f"--{name.replace('_', '-')}", value if isinstance(value, str) else json.dumps(value)]
        return _command(self.environment, words)


def _float_type(variant: Variant) -> str:
    """Left to vLLM, a float32 baseline would run in bfloat16 beside float16 candidates.

    A CPU with no bfloat16 emulates it, several times slower. That would make any int8 row look fast.
    """
    schemes = {scheme.name for scheme in variant.checkpoint.weights.schemes.values()}
    if variant.on_gpu:
        return "bfloat16" if "w4afp8" in schemes else "float16"  # that kernel takes no other
    features = cpu_features()
    emulated = features and not {"avx512_bf16", "bf16"} & set(features)
    takes_float32 = schemes <= {"w8a8"} and not variant.quantization  # the other kernels are for 16-bit floats
    return "float32" if emulated and takes_float32 else "bfloat16"


def paged_cache_bytes(variant: Variant) -> int:
    """Each clip takes whole pages for its audio and for its longest text, and vLLM keeps one page empty."""
    shape, width = variant.checkpoint.shape, 4 if _float_type(variant) == "float32" else 2
    pages = variant.batch_size * (ceil(ENCODER_POSITIONS / _PAGE) + ceil(shape.text_positions / _PAGE)) + 1
    return pages * _PAGE * shape.cache_bytes(1, width) // (ENCODER_POSITIONS + shape.text_positions)


def hub_command(repo_id: str, revision: str | None, timed: str = "vllm serve MODEL") -> str | None:
    """Serves a model from the Hub, with the settings of the command `timed`. None if that is not one of ours."""
    try:
        words = shlex.split(timed)
        start = words.index("vllm")
        environment = dict(word.split("=", 1) for word in words[:start])
    except ValueError:
        return None
    shared = {name: value for name, value in environment.items() if name.isidentifier() and name != _CARD}
    model = [repo_id, *(["--revision", revision] if revision else [])]
    return _command(shared, ["vllm", "serve", *model, *words[start + 3 :]])


def _command(environment: dict[str, str], words: list[str]) -> str:
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in environment.items()), shlex.join(words)])
