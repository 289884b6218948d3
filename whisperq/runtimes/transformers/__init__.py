"""transformers' own `generate`: the reference. It computes every quantized scheme in float."""

from whisperq.checkpoint import FLOAT, Checkpoint
from whisperq.decoding import Engine
from whisperq.decoding.speculative import Pairing
from whisperq.errors import InputError
from whisperq.runtimes.base import READ_WAV, Runtime, Usage, hub_arguments
from whisperq.runtimes.variant import Variant
from whisperq.system.gpu import check_torch_device

_SNIPPET = f"""\
import wave

import numpy as np
import torch
from transformers import AutoProcessor, CompressedTensorsConfig, WhisperForConditionalGeneration

processor = AutoProcessor.from_pretrained({{where}})
model = WhisperForConditionalGeneration.from_pretrained(
    {{where}}, dtype=torch.float32, quantization_config=CompressedTensorsConfig(dequantize=True)
)
{READ_WAV}
features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
print(processor.batch_decode(model.generate(features), skip_special_tokens=True)[0])
"""


class TransformersRuntime(Runtime):
    name = "transformers"
    devices = ("cpu", "cuda")
    packages = ("transformers", "torch", "compressed-tensors")
    own_techniques = ("draft", "beam_size")
    word_times = sampling = True

    def check(self, variant: Variant) -> None:
        for draft in variant.drafts:
            if not Pairing.of(variant.checkpoint, draft).identical:
                raise InputError(
                    f"transformers cannot map the tokens of {variant.settings['draft']} to those of "
                    f"{variant.model.name}. Pass --runtime onnx or --runtime torch, which do."
                )

    def prepare(self, variant: Variant) -> bool:
        check_torch_device(variant.device)
        return variant.scheme == FLOAT

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        from whisperq.runtimes.transformers.engine import AssistedEngine, TransformersEngine

        check_torch_device(variant.device)
        return AssistedEngine(variant, *variant.drafts) if variant.drafts else TransformersEngine(variant)

    def usage(self, checkpoint: Checkpoint, repo_id: str, revision: str | None) -> Usage:
        lead = "With transformers and compressed-tensors. This computes in float, so it saves no time:"
        return Usage(lead, _SNIPPET.format(where=hub_arguments(repo_id, revision)), library=self.name)
