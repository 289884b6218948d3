"""Every reach into llm-compressor's insides. Each has a test that fails when the part that it reaches changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import yaml

from whisperq.rounding.gptq import accumulate
from whisperq.runtimes.transformers.engine import quiet_libraries
from whisperq.system.progress import log

with quiet_libraries():  # on import it points its log at whatever standard output is
    import llmcompressor
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.gptq.helpers import make_empty_hessian
    from llmcompressor.pipelines.cache import IntermediatesCache
    from loguru import logger

FALLBACK_WARNING = "round-to-nearest"


def build_modifiers(recipe_text: str) -> list[Any]:
    with quiet_libraries():
        return list(llmcompressor.recipe.Recipe.from_dict(yaml.safe_load(recipe_text)).modifiers)


def oneshot(model: Any, loader: Any, modifiers: list[Any], propagate_error: bool) -> None:
    with _relayed_warnings(), without_pinning(), quiet_libraries():
        llmcompressor.oneshot(
            model=model, processor=_NoProcessor(), dataset=loader, recipe=modifiers, propagate_error=propagate_error
        )


class CpuGPTQModifier(GPTQModifier):
    """Changes only the order of GPTQ's arithmetic, and nothing that the recipe sets."""

    batched_quantization: Any = 8  # a decoder layer's projections. One at a time, most of the time is Python's.
    block_size: int = 32  # each column updates the rest of its block alone, which is slower than a matrix product

    def calibrate_module(self, module: torch.nn.Module, args: tuple[torch.Tensor, ...], _output: torch.Tensor) -> None:
        if module not in self._num_samples:
            self._hessians[module], self._num_samples[module] = make_empty_hessian(module), torch.zeros(())
        accumulate(self._hessians[module], args[0])
        self._num_samples[module] += len(args[0])


def tuned_for_cpu(modifier: Any) -> Any:
    if type(modifier) is not GPTQModifier:
        return modifier
    return CpuGPTQModifier(**{name: getattr(modifier, name) for name in modifier.model_fields_set})


@contextmanager
def without_pinning() -> Iterator[None]:
    """AWQ pins its inputs for a GPU even where there is none, and fails. It makes its caches itself."""
    usual = IntermediatesCache.pin_memory
    if not torch.accelerator.is_available():
        IntermediatesCache.pin_memory = lambda *_: None
    try:
        yield
    finally:
        IntermediatesCache.pin_memory = usual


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
