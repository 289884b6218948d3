"""Runs in vLLM's own environment, as a script. It needs nothing but vLLM, and speaks in token ids."""

import os
import re
import runpy
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Message = dict[str, Any]


def inspect_model(model: Any) -> Message:
    """What was really loaded: the bytes of the weights, and the classes that multiply by them."""
    tensors = {tensor.data_ptr(): tensor for tensor in (*model.parameters(), *model.buffers())}
    kernels = set()
    for module in model.modules():
        method = getattr(module, "scheme", None) or getattr(module, "quant_method", None)
        if method is not None and not re.search("^Unquantized|KVCache", type(method).__name__):
            inner = [type(value).__name__ for value in vars(method).values() if type(value).__name__.endswith("Kernel")]
            kernels.update(inner or [type(method).__name__])
    return {
        "weight_bytes": sum(tensor.numel() * tensor.element_size() for tensor in tensors.values()),
        "kernel_names": sorted(kernels),
        "dtype": str(model.model.decoder.embed_tokens.weight.dtype).removeprefix("torch."),
    }


def load(request: Message) -> tuple[Message, Callable[[Message, list[Any]], Message]]:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the engine stays in this process
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # forked workers can hang
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    import vllm
    from vllm.platforms import current_platform
    from vllm.sampling_params import RequestOutputKind

    llm = vllm.LLM(**request["arguments"])
    capability = current_platform.get_device_capability() if current_platform.device_type == "cuda" else None
    facts = llm.apply_model(inspect_model)[0]
    facts |= {"device": current_platform.device_type, "capability": capability and list(capability)}
    pool = ThreadPoolExecutor(request["feature_workers"])

    def render(prefix: list[int], audio: Any) -> Any:
        """Computes the features, as an API server does. `LLM.generate` would take the clips one after another."""
        prompt = {"prompt_token_ids": prefix, "multi_modal_data": {"audio": (audio, 16_000)}}
        return llm.renderer.render_cmpl([{"encoder_prompt": prompt, "decoder_prompt": None}])[0]

    def generate(request: Message, audios: list[Any]) -> Message:
        plain = {"temperature": 0, "detokenize": False, "output_kind": RequestOutputKind.FINAL_ONLY}
        sampling, audios = vllm.SamplingParams(**plain | request["sampling"]), [audio.copy() for audio in audios]
        started = time.perf_counter()
        prompts = list(pool.map(render, request["prefixes"], audios))
        rendered = time.perf_counter()
        for number, prompt in enumerate(prompts):
            llm.llm_engine.add_request(str(number), prompt, sampling)
        outputs = llm.wait_for_completion(use_tqdm=False)  # in the order of their numbers
        times = {"seconds": time.perf_counter() - started, "feature_seconds": rendered - started}
        written = [output.outputs[0] for output in outputs]
        logprobs = [each.cumulative_logprob for each in written]
        return {"tokens": [list(each.token_ids) for each in written], "logprobs": logprobs, **times}

    return facts, generate


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).parents[1] / "process" / "messages.py"))["serve"](load)
