"""Each reach into llm-compressor, held against the part that it reaches. A failure here means that upstream moved."""

import inspect
import re
from contextlib import nullcontext

import pytest
import torch
from helpers import ROOT
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from llmcompressor.pipelines.data_free import pipeline as data_free
from llmcompressor.pipelines.sequential import pipeline as sequential
from llmcompressor.utils import metric_logging

from whisperq.quantization import patches


def test_our_gptq_gathers_the_statistics_that_llm_compressors_does():
    torch.manual_seed(0)
    layer, theirs = torch.nn.Linear(600, 1), GPTQModifier(scheme="W8A16")
    ours = patches.tuned_for_cpu(theirs)
    for rows in (300, 7, 400):
        inputs = torch.randn(1, rows, 600)
        for modifier in (ours, theirs):
            modifier.calibrate_module(layer, (inputs,), None)
    assert type(ours) is patches.CpuGPTQModifier and '"forward"' in inspect.getsource(GPTQModifier)
    assert "self.calibrate_module" in inspect.getsource(GPTQModifier)
    torch.testing.assert_close(ours._hessians[layer], theirs._hessians[layer], atol=1e-3, rtol=1e-5)
    assert ours._num_samples[layer] == theirs._num_samples[layer] == 3


def test_our_gptq_changes_only_settings_that_exist_and_that_the_recipe_left_alone():
    assert set(patches.CpuGPTQModifier.model_fields) == set(GPTQModifier.model_fields)
    tuned = patches.tuned_for_cpu(GPTQModifier(scheme="W8A16", block_size=64, dampening_frac=0.5))
    assert (tuned.block_size, tuned.dampening_frac, tuned.batched_quantization) == (64, 0.5, 8)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="with a GPU, pinning works")
def test_awq_still_needs_its_pinning_turned_off():
    assert ".pin_memory(" in inspect.getsource(AWQModifier)
    cache = IntermediatesCache(offload_device=torch.device("cpu"))
    cache.append({"x": torch.zeros(2)})
    with patches.working_on("cpu"):
        cache.pin_memory(0)
    with pytest.raises(RuntimeError):
        cache.pin_memory(0)


@pytest.mark.parametrize(("device", "cards"), [("cpu", []), ("cuda:0", [0]), ("cuda:3", [3])])
def test_llm_compressor_is_kept_to_one_device(monkeypatch, device, cards):
    current, usual = [], sequential.get_main_device
    monkeypatch.setattr(torch.cuda, "device", lambda card: nullcontext(current.append(card.index)))
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    with patches.working_on(device.removesuffix(":0")):
        for pipeline in (sequential, data_free):
            assert "onload_device = get_main_device()" in inspect.getsource(pipeline)
            assert pipeline.get_main_device() == torch.device(device)
        assert "in _get_visible_devices()" in inspect.getsource(metric_logging.CompressionLogger)
        assert metric_logging._get_visible_devices() == current == cards
        assert "torch.accelerator.is_available()" in inspect.getsource(IntermediatesCache.iter_prefetch)
        assert torch.accelerator.is_available() == bool(cards)
    assert sequential.get_main_device is usual


def test_gptq_still_warns_in_the_words_that_are_relayed():
    assert patches.FALLBACK_WARNING in inspect.getsource(GPTQModifier)


def test_no_other_module_reaches_into_llm_compressor_and_none_uses_mock():
    sources = {path: path.read_text() for path in (ROOT / "whisperq").rglob("*.py")}
    importing = [
        path.name for path, text in sources.items() if re.search(r"^ *(from|import) llmcompressor", text, re.M)
    ]
    assert sorted(importing) == ["correction.py", "patches.py"]
    assert not [path for path, text in sources.items() if "unittest" in text]
