"""Reaching into llm-compressor's insides. Each reach has a test that fails when the part that it reaches changes."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
import yaml

import whisperq.quantization.correction  # noqa: F401 - it registers its modifier
from whisperq.quantization.gptq import accumulate, quick_linear
from whisperq.quantization.modifiers import AUTOROUND, DISTILLING
from whisperq.runtimes.transformers.engine import quiet_libraries
from whisperq.system.progress import log

with quiet_libraries():  # on import it points its log at whatever standard output is
    import llmcompressor
    from compressed_tensors.utils import patch_attr
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.gptq.helpers import make_empty_hessian
    from llmcompressor.pipelines.cache import IntermediatesCache
    from llmcompressor.utils import metric_logging
    from loguru import logger

FALLBACK_WARNING = "round-to-nearest"


def build_modifiers(recipe_text: str) -> list[Any]:
    with quiet_libraries():
        return list(llmcompressor.recipe.Recipe.from_dict(yaml.safe_load(recipe_text)).modifiers)


def oneshot(model: Any, loader: Any, modifiers: list[Any], propagate_error: bool, device: str) -> None:
    # Distillation trains each layer as it is rounded. Other modifiers each get a pass of their own.
    together = any(type(modifier).__name__ == DISTILLING for modifier in modifiers)
    options = {"propagate_error": propagate_error, "pipeline": "sequential" if together else "independent"}
    with _relayed_warnings(), working_on(device), quiet_libraries(), _autoround_for_whisper(model, modifiers):
        llmcompressor.oneshot(model=model, processor=_NoProcessor(), dataset=loader, recipe=modifiers, **options)


class CpuGPTQModifier(GPTQModifier):
    """Changes only the order of GPTQ's arithmetic, and nothing that the recipe sets."""

    batched_quantization: Any = 8  # a decoder layer's projections. One at a time, most of the time is Python's.
    block_size: int = 32  # each column updates the rest of its block alone, which is slower than a matrix product

    def calibrate_module(self, module: torch.nn.Module, args: tuple[torch.Tensor, ...], _output: torch.Tensor) -> None:
        if module not in self._num_samples:
            self._hessians[module], self._num_samples[module] = make_empty_hessian(module), torch.zeros(())
        accumulate(self._hessians[module], args[0])
        self._num_samples[module] += len(args[0])


def quick_layers() -> AbstractContextManager[None]:
    """llm-compressor wraps each layer's own `forward`, so the product is replaced beneath it."""
    return patch_attr(torch.nn.functional, "linear", quick_linear)


def tuned_for_cpu(modifier: Any) -> Any:
    if type(modifier) is not GPTQModifier:
        return modifier
    return CpuGPTQModifier(**{name: getattr(modifier, name) for name in modifier.model_fields_set})


@contextmanager
def working_on(name: str) -> Iterator[None]:
    """llm-compressor takes no device: left alone, it works on the first accelerator and opens all the others."""
    device = torch.device("cuda:0" if name == "cuda" else name)
    cards = [device.index] if device.type == "cuda" else []
    with ExitStack() as stack:
        for path, module in list(sys.modules.items()):  # each has imported the function by name
            if path.startswith("llmcompressor.") and "get_main_device" in vars(module):
                stack.enter_context(patch_attr(module, "get_main_device", lambda: device))
        stack.enter_context(patch_attr(metric_logging, "_get_visible_devices", lambda: cards))
        if cards:  # streams and Triton's kernels go to the current card
            stack.enter_context(torch.cuda.device(device))
        else:  # prefetching opens a stream on any card that it sees, and AWQ pins its inputs even with none
            stack.enter_context(patch_attr(torch.accelerator, "is_available", lambda: False))
            stack.enter_context(patch_attr(IntermediatesCache, "pin_memory", lambda *_: None))
        yield


@contextmanager
def _autoround_for_whisper(model: Any, modifiers: list[Any]) -> Iterator[None]:
    """AutoRound would read folding's weights as a mask of padding, and feed the encoder's output to the decoder."""
    with ExitStack() as stack:
        for modifier in (modifier for modifier in modifiers if type(modifier).__name__ == AUTOROUND):
            stack.enter_context(patch_attr(type(modifier), "_pad_captured_inputs", lambda _, inputs: (inputs, None)))
            stack.enter_context(patch_attr(type(modifier), "_set_attention_masks", lambda *_, **__: None))
            first = model.model.decoder.layers[0]
            stack.enter_context(
                first.register_forward_pre_hook(lambda *_, own=modifier: setattr(own, "_q_input", None))
            )
        yield


class _NoProcessor:
    """The loader already yields tensors. Given nothing, `oneshot` would try to load a processor."""


@contextmanager
def _relayed_warnings() -> Iterator[None]:
    """Passes on the one warning that changes the result: GPTQ falling back to plain rounding."""

    def relay(message: Any) -> None:
        if FALLBACK_WARNING in (text := message.record["message"]):
            log.warning("llm-compressor: %s", text)

    sink = logger.add(relay, level="WARNING")
    try:
        yield
    finally:
        logger.remove(sink)
