"""`CorrectingGPTQModifier`: rounding.correction, as a modifier of llm-compressor."""

from functools import partial
from typing import Any

import torch
from pydantic import PrivateAttr
from torch import Tensor

from whisperq.rounding.correction import Corrector, FloatPass, normed
from whisperq.rounding.gptq import Grid, Rounded
from whisperq.runtimes.transformers.engine import quiet_libraries

with quiet_libraries():
    from compressed_tensors.offload import update_offload_parameter
    from compressed_tensors.utils import match_named_modules
    from llmcompressor.modifiers import ModifierFactory
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization.quantization import QuantizationMixin


class CorrectingGPTQModifier(GPTQModifier):
    """The pipeline has to carry the float stream, so it must not propagate errors. The rounded stream is kept here."""

    dampening_frac: float | None = 0.2
    correction_dampening_frac: float = 0.2  # the more, the less of the earlier layers' error is corrected

    _whisper: Any = PrivateAttr(None)
    _passes: dict[Any, list[FloatPass]] = PrivateAttr(default_factory=dict)
    _between: list[Tensor] = PrivateAttr(default_factory=list)  # the stream between the running layer's blocks
    _states: list[Tensor] = PrivateAttr(default_factory=list)
    _frames: list[Tensor] = PrivateAttr(default_factory=list)

    def on_calibration_start(self, state: Any, event: Any, **kwargs: Any) -> None:
        QuantizationMixin.start_calibration(self, state.model)
        self._whisper = whisper = state.model.model
        for layer in (*whisper.encoder.layers, *whisper.decoder.layers):
            for name, norm in layer.named_children():
                if name in ("encoder_attn_layer_norm", "final_layer_norm"):
                    self.register_hook(norm, lambda _, given: self._between.append(given[0][0]), "forward_pre")
            self.register_hook(layer, self._keep_pass, "forward", with_kwargs=True)
        targets = match_named_modules(state.model, self.resolved_targets, self.ignore)
        self._module_names = {module: name for name, module in targets if isinstance(module, torch.nn.Linear)}

    def _keep_pass(self, layer: Any, given: tuple[Tensor, ...], named: dict[str, Tensor], output: Tensor) -> None:
        """The arguments are as folded.forward passes them, for one clip."""
        states = [given[0][0], *self._between, output[0]]
        self._between.clear()
        frames = named["encoder_hidden_states"][0] if "encoder_hidden_states" in named else None
        self._passes.setdefault(layer, []).append(
            FloatPass(states, named["attention_mask"], frames, named.get("encoder_attention_mask"))
        )

    def compress_modules(self) -> None:
        encoder, decoder = self._whisper.encoder, self._whisper.decoder
        grids = {module: _grid(module) for module in self._module_names if module.quantization_scheme.weights}
        corrector = Corrector(grids, _store, self.dampening_frac or 0, self.correction_dampening_frac)
        for layer in list(self._passes):
            floats = self._passes.pop(layer)
            if layer is decoder.layers[0]:
                self._frames = list(map(partial(normed, encoder.layer_norm), self._states))
            if layer in (encoder.layers[0], decoder.layers[0]):
                self._states = [each.states[0] for each in floats]
            corrector.round_layer(layer, floats, self._states, self._frames)
            if layer is decoder.layers[-1]:
                self._states, self._frames = [], []


def _grid(module: Any) -> Grid:
    weights = module.quantization_scheme.weights
    return Grid(weights.num_bits, module.in_features // module.weight_scale.shape[1], weights.symmetric)


def _store(module: Any, rounded: Rounded, bias: Tensor | None) -> None:
    values = {"weight": rounded.dequantized(), "weight_scale": rounded.scales, "weight_zero_point": rounded.zero_points}
    for name, value in (values | ({} if bias is None else {"bias": bias})).items():
        update_offload_parameter(module, name, value.to(getattr(module, name).dtype))


ModifierFactory.register(CorrectingGPTQModifier.__name__, CorrectingGPTQModifier)
