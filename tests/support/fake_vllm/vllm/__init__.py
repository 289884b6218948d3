"""As much of vLLM as our worker touches, with its refusals. It writes the clip's length in tenths of a second."""

import json
import os
from pathlib import Path
from types import SimpleNamespace


def SamplingParams(max_tokens=16, allowed_token_ids=None, stop_token_ids=(), **rest):
    assert rest["temperature"] == 0
    return SimpleNamespace(max_tokens=max_tokens, allowed=allowed_token_ids, stops=stop_token_ids)


class Fp8KVCacheMethod:
    """Every attention layer of a quantized model has one, and it multiplies nothing."""


class LLM:
    def __init__(self, model, max_num_batched_tokens, max_num_seqs, **arguments):
        if max_num_batched_tokens < 1500 * max_num_seqs:
            raise ValueError("no room for the encoder")
        if not arguments["model_loader_extra_config"]["enable_weights_track"]:
            raise ValueError("scales may be uninitialised")
        print("vLLM logs to standard output")
        quantized = "quantization_config" in json.loads((Path(model) / "config.json").read_text())
        self.kernel = os.environ.get("FAKE_KERNEL") if quantized or arguments["quantization"] else None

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

    def generate(self, prompts, sampling, use_tqdm):
        outputs = []
        for prompt in prompts:
            audio, rate = prompt["multi_modal_data"]["audio"]
            assert rate == 16_000 and len(audio) <= 480_000
            assert len(prompt["prompt_token_ids"]) == (1 if sampling.allowed else 4)
            digits = [15 + int(digit) for digit in str(len(audio) // 1600)]  # "0" is token 15
            tokens = sampling.allowed[1:2] if sampling.allowed else [*digits, *sampling.stops]
            outputs.append(SimpleNamespace(outputs=[SimpleNamespace(token_ids=tokens[: sampling.max_tokens])]))
        return outputs
