"""Filling CTranslate2's model specification with the checkpoint's own integers."""

from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec

from whisperq.checkpoint import EMBEDDING, Checkpoint
from whisperq.checkpoint.weights import Linear, Weights, round_rows
from whisperq.decoding.alignment import alignment_heads
from whisperq.runtimes.bundles import write_export_record, write_side_files
from whisperq.system.files import read_json

# Ours -> (CTranslate2's, the projections in each of its products)
_ATTENTIONS = {
    "self_attn": ("self_attention", (("q", "k", "v"), ("out",))),
    "encoder_attn": ("attention", (("q",), ("k", "v"), ("out",))),
}


def write_model(checkpoint: Checkpoint, folder: Path) -> None:
    shape, vocabulary, weights = checkpoint.shape, checkpoint.vocabulary, checkpoint.weights
    spec = WhisperSpec(shape.encoder_layers, shape.encoder_heads, shape.decoder_layers, shape.decoder_heads)
    filler = _Filler(weights)
    filler.fill(spec)
    spec.register_vocabulary(vocabulary.token_names(shape.vocabulary))
    spec.config.suppress_ids, spec.config.suppress_ids_begin = vocabulary.suppress, vocabulary.suppress_first
    spec.config.lang_ids = list(vocabulary.languages.values())
    spec.config.alignment_heads = list(map(list, alignment_heads(vocabulary, shape)))
    spec.validate()
    # Any setting but None would round the integers again, and lose their scales.
    spec.optimize(quantization="float16" if not weights.schemes and filler.fits_float16 else None)
    spec.save(str(folder))
    # Both programs call their file config.json, and each ignores the other's keys.
    write_side_files(checkpoint, folder, **read_json(folder / "config.json"))
    activations = {scheme.activations and scheme.activations.strategy for scheme in weights.schemes.values()}
    deviations = ["int8 head, token embedding and convolutions"] * bool(weights.schemes)
    deviations += ["activations rounded to int8 for each token"] * bool(activations - {"token"})
    write_export_record(checkpoint, folder, "ctranslate2", ["model.bin"], deviations=deviations)


class _Filler:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.fits_float16 = True

    def fill(self, spec: Any) -> None:
        for name in ("conv1", "conv2"):
            kernel, bias = (self._floats(f"model.encoder.{name}.{part}") for part in ("weight", "bias"))
            convolution = getattr(spec.encoder, name)
            self._product(convolution, [Linear(name, kernel.reshape(len(kernel), -1), bias)])
            convolution.weight = convolution.weight.reshape(kernel.shape)
        self._product(spec.decoder.embeddings, [Linear(EMBEDDING, self._floats(f"{EMBEDDING}.weight"))])
        self._product(spec.decoder.projection, [self._weights.head()])
        for side, attentions in (("encoder", ["self_attn"]), ("decoder", list(_ATTENTIONS))):
            stack = getattr(spec, side)
            stack.position_encodings.encodings = self._floats(f"model.{side}.embed_positions.weight")
            self._norm(stack.layer_norm, f"model.{side}.layer_norm")
            for index, block in enumerate(stack.layer):
                self._block(block, f"model.{side}.layers.{index}", attentions)

    def _block(self, spec: Any, layer: str, attentions: list[str]) -> None:
        linear = self._weights.linear
        for name in attentions:
            attention, joined = getattr(spec, _ATTENTIONS[name][0]), _ATTENTIONS[name][1]
            self._norm(attention.layer_norm, f"{layer}.{name}_layer_norm")
            for own, parts in zip(attention.linear, joined, strict=True):
                self._product(own, [linear(f"{layer}.{name}.{part}_proj") for part in parts])
        self._norm(spec.ffn.layer_norm, f"{layer}.final_layer_norm")
        self._product(spec.ffn.linear_0, [linear(f"{layer}.fc1")])
        self._product(spec.ffn.linear_1, [linear(f"{layer}.fc2")])

    def _norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self._floats(f"{name}.weight"), self._floats(f"{name}.bias")

    def _product(self, spec: Any, layers: list[Linear]) -> None:
        if self._weights.schemes:  # one compute type holds for the whole model
            layers = [layer if layer.scheme else round_rows(layer) for layer in layers]
            scales = np.concatenate([layer.scales[:, 0] for layer in layers if layer.scales is not None])
            spec.weight_scale = 1 / np.maximum(scales, np.float32(1e-30))  # CTranslate2 divides by its scales
        spec.weight = self._noted(np.concatenate([layer.values for layer in layers]))
        if any(layer.bias is not None for layer in layers):
            biases = [np.zeros(len(layer.values), np.float32) if layer.bias is None else layer.bias for layer in layers]
            spec.bias = self._noted(np.concatenate(biases))

    def _floats(self, name: str) -> Any:
        return self._noted(self._weights.floats(name))

    def _noted(self, values: Any) -> Any:
        with np.errstate(over="ignore"):
            self.fits_float16 = self.fits_float16 and np.array_equal(values.astype(np.float16), values)
        return values
