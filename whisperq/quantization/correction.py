"""Rounding a Whisper layer so that it corrects the errors of those before it, instead of passing them on.

Two streams run side by side: the float model's, and that of the layers rounded so far. Each matrix is fitted to give
the float stream's values from the rounded stream's inputs, as in GPTAQ and QEP, and is then rounded. The matrices that
write to the residual stream are fitted to the whole of it. A bias takes up the mean of what remains.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pydantic import PrivateAttr
from torch import Tensor
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from whisperq.quantization.gptq import Grid, Rounded, accumulate, add_product, damped, quick_linear, round_matrix
from whisperq.runtimes.transformers.engine import quiet_libraries

_MANY = 128  # rows of a clip, above which they are frames. Neighbouring frames are alike, so half of them will do.
_ROWS = 512  # that go into a Hessian at once; a decoder's clip alone has too few to be worth a product


@dataclass(frozen=True)
class FloatPass:
    """One clip through one float layer."""

    states: Sequence[Tensor]  # the residual stream before each block and after the last, each [n, width]
    mask: Tensor  # of self-attention
    frames: Tensor | None = None  # what cross-attention reads
    frame_mask: Tensor | None = None


class _Moments:
    """Of inputs and their targets, about their means."""

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        self._count, waiting = 0, []
        for pair in pairs:
            waiting.append(pair)
            if sum(len(inputs) for inputs, _ in waiting) >= _ROWS:
                self._add(*map(torch.cat, zip(*waiting, strict=True)))
                waiting.clear()
        if waiting:
            self._add(*map(torch.cat, zip(*waiting, strict=True)))
        inputs, targets = (total / self._count for total in self._sums)
        self.hessian.addr_(inputs, inputs, alpha=-self._count)
        self.cross.addr_(targets, inputs, alpha=-self._count)
        self.input_mean, self.target_mean = self._shifts[0] + inputs, self._shifts[1] + targets

    def _add(self, inputs: Tensor, targets: Tensor) -> None:
        if not self._count:  # a rough mean comes off first, or float32 would lose the variance beside it
            self._shifts = inputs.mean(0), targets.mean(0)
            self._sums = [torch.zeros_like(shift) for shift in self._shifts]
            self.hessian, self.cross = (inputs.new_zeros(len(shift), inputs.shape[1]) for shift in self._shifts)
        for values, shift, total in zip((inputs, targets), self._shifts, self._sums, strict=True):
            total += values.sub_(shift).sum(0)
        accumulate(self.hessian, inputs, 1)
        add_product(self.cross, targets, inputs)
        self._count += len(inputs)


@dataclass(frozen=True)
class Corrector:
    """Dampings are shares of a Hessian's mean diagonal. Modules are never called, since observers listen to them."""

    grids: dict[Any, Grid]  # of the linear modules that are to be rounded
    store: Callable[[Any, Rounded, Tensor | None], None]  # gives a module its rounded weight and its new bias
    damping: float
    correction_damping: float

    @torch.no_grad()
    def round_layer(
        self, layer: Any, floats: Sequence[FloatPass], states: list[Tensor], frames: Sequence[Tensor] = ()
    ) -> None:
        """`states` is each clip's rounded stream, and is advanced past the layer. A decoder's layer needs `frames`."""
        self._attention(layer.self_attn, layer.self_attn_layer_norm, floats, 0, states, ())
        if frames:
            self._attention(layer.encoder_attn, layer.encoder_attn_layer_norm, floats, 1, states, frames)
        norm = layer.final_layer_norm
        self._fit([layer.fc1], _normed_pairs(norm, states, floats, -2))

        def hidden(clip: int, rows: slice) -> Tensor:  # not kept, since it is four times the size of the stream
            return layer.activation_fn(_product(layer.fc1, normed(norm, states[clip][rows])))

        self._write(layer.fc2, hidden, states, [each.states[-1] for each in floats])

    def _attention(
        self, own: Any, norm: Any, floats: Sequence[FloatPass], block: int, states: list[Tensor], frames: Sequence[Any]
    ) -> None:
        readers = [own.k_proj, own.v_proj]
        self._fit([own.q_proj, *([] if frames else readers)], _normed_pairs(norm, states, floats, block))
        if frames:
            self._fit(readers, _sampled_pairs(frames, [each.frames for each in floats]))
        attended = []
        for clip, each in enumerate(floats):
            x = normed(norm, states[clip])
            source, mask = (frames[clip], each.frame_mask) if frames else (x, each.mask)
            parts = [_product(own.q_proj, x), *(_product(reader, source) for reader in readers)]
            query, key, value = (part.unflatten(1, (own.num_heads, -1)).transpose(0, 1)[None] for part in parts)
            attended.append(scaled_dot_product_attention(query, key, value, mask)[0].transpose(0, 1).flatten(1))
        wanted = [each.states[block + 1] for each in floats]
        self._write(own.out_proj, lambda clip, rows: attended[clip][rows], states, wanted)

    def _write(self, module: Any, inputs: Callable[..., Tensor], states: list[Tensor], wanted: list[Tensor]) -> None:
        """`inputs` takes a clip's number and some of its rows."""
        sampled = enumerate(_samples(states))
        pairs = ((inputs(clip, rows), wanted[clip][rows] - states[clip][rows]) for clip, rows in sampled)
        self._fit([module], pairs, outputs=True)
        for clip, before in enumerate(states):
            states[clip] = before + _product(module, inputs(clip, slice(None)))

    def _fit(self, modules: Sequence[Any], pairs: Iterable[tuple[Tensor, Any]], outputs: bool = False) -> None:
        """`pairs` has the rounded stream's inputs, each with the float stream's inputs or else the `outputs` wanted."""
        if not (modules := [module for module in modules if module in self.grids]):
            return
        moments = _Moments(pairs)
        factor = torch.linalg.cholesky(damped(moments.hessian, self.correction_damping))
        for grid in dict.fromkeys(map(self.grids.__getitem__, modules)):
            alike = [module for module in modules if self.grids[module] == grid]
            weight = torch.cat([module.weight for module in alike])
            missed = moments.cross - weight @ moments.hessian if outputs else weight @ (moments.cross - moments.hessian)
            corrected = weight + torch.cholesky_solve(missed.T, factor).T
            rounded = round_matrix(corrected, damped(moments.hessian, self.damping), grid)
            parts = (part.chunk(len(alike)) for part in vars(rounded).values())
            for module, own in zip(alike, map(Rounded, *parts), strict=True):
                mean = moments.target_mean if outputs else _product(module, moments.target_mean)
                # Keys have no bias, and need none: a shift of all of them leaves the softmax as it is.
                bias = None if module.bias is None else (mean - own.dequantized() @ moments.input_mean).half().float()
                self.store(module, own, bias)


def normed(norm: Any, x: Tensor) -> Tensor:
    return layer_norm(x, norm.normalized_shape, norm.weight, norm.bias, norm.eps)


def _samples(clips: Sequence[Tensor]) -> list[slice]:
    """Clips take the odd rows or the even ones in turn, so that no place in the window is always left out."""
    return [slice(number // 2 % 2, None, 2) if len(x) > _MANY else slice(None) for number, x in enumerate(clips)]


def _sampled_pairs(clips: Sequence[Tensor], floats: Sequence[Any]) -> Iterable[tuple[Tensor, Tensor]]:
    return ((x[rows], wanted[rows]) for x, wanted, rows in zip(clips, floats, _samples(clips), strict=True))


def _normed_pairs(
    norm: Any, states: Sequence[Tensor], floats: Sequence[FloatPass], block: int
) -> Iterable[tuple[Tensor, Tensor]]:
    pairs = _sampled_pairs(states, [each.states[block] for each in floats])
    return ((normed(norm, x), normed(norm, wanted)) for x, wanted in pairs)


def _product(module: Any, x: Tensor) -> Tensor:
    return quick_linear(x, module.weight, module.bias)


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
