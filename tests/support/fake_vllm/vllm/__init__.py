"""As much of vLLM as our worker touches, with its refusals. It writes the clip's length in tenths of a second."""

import json
import os
import threading
from pathlib import Path
from types import SimpleNamespace


def SamplingParams(max_tokens=16, allowed_token_ids=None, stop_token_ids=(), temperature=1, **_):
    return SimpleNamespace(max_tokens=max_tokens, allowed=allowed_token_ids, stops=stop_token_ids, hot=temperature > 0)


class Fp8KVCacheMethod:
    """Every attention layer of a quantized model has one, and it multiplies nothing."""


class LLM:
    def __init__(self, model, max_num_batched_tokens, max_num_seqs, quantization=None, **arguments):
        if quantization not in (None, "fp8_per_tensor"):
            raise ValueError(f"{quantization} is deprecated or unknown")
        if max_num_batched_tokens < 1500 * max_num_seqs:
            raise ValueError("no room for the encoder")
        if not arguments["model_loader_extra_config"]["enable_weights_track"]:
            raise ValueError("scales may be uninitialised")
        print("vLLM logs to standard output")
        quantized = "quantization_config" in json.loads((Path(model) / "config.json").read_text())
        self.kernel = os.environ.get("FAKE_KERNEL") if quantized or quantization else None
        self.renderer = self.llm_engine = self
        self.waiting = {}
        self.together = threading.Barrier(int(os.environ.get("FAKE_CLIPS_AT_ONCE", 1)))  # whose features must overlap

    def apply_model(self, inspect):
        weight = SimpleNamespace(data_ptr=lambda: 1, numel=lambda: 500, element_size=lambda: 2, dtype="torch.float16")
        scheme = SimpleNamespace(kernel=type(self.kernel, (), {})()) if self.kernel else None
        model = SimpleNamespace(
            parameters=lambda: [weight, weight],
            buffers=list,
            modules=lambda: [SimpleNamespace(scheme=scheme), SimpleNamespace(quant_method=Fp8KVCacheMethod())],
            model=SimpleNamespace(decoder=SimpleNamespace(embed_tokens=SimpleNamespace(weight=weight))),
        )
        return [inspect(model)]

    def render_cmpl(self, prompts):
        [prompt] = prompts
        audio, rate = prompt["encoder_prompt"]["multi_modal_data"]["audio"]
        assert rate == 16_000 and len(audio) <= 480_000
        self.together.wait(5)
        return [{"type": "enc_dec", "prefix": prompt["encoder_prompt"]["prompt_token_ids"], "samples": len(audio)}]

    def add_request(self, request_id, prompt, sampling):
        assert prompt["type"] == "enc_dec" and len(prompt["prefix"]) == (1 if sampling.allowed else 4)
        digits = [15 + int(digit) for digit in str(prompt["samples"] // 1600)]  # "0" is token 15
        digits = digits[::-1] if sampling.hot else digits
        tokens = sampling.allowed[1:2] if sampling.allowed else [*digits, *sampling.stops]
        self.waiting[int(request_id)] = tokens[: sampling.max_tokens]

    def wait_for_completion(self, *, use_tqdm):
        done, self.waiting = sorted(self.waiting.items()), {}
        return [
            SimpleNamespace(outputs=[SimpleNamespace(token_ids=tokens, cumulative_logprob=-1.0)]) for _, tokens in done
        ]
