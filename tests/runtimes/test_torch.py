"""The torch runtime's kernels. All but the marked tests run on a CPU."""

import numpy as np
import pytest
import torch
from helpers import TINY, babble, demo_audio, step_logits
from schemes import LAYERS

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.features import log_mel
from whisperq.runtimes.torch import linear
from whisperq.runtimes.torch.engine import describe
from whisperq.runtimes.torch.linear import Target, make_linear
from whisperq.runtimes.torch.network import Network
from whisperq.runtimes.torch.replay import Compiler

CPU = Target.of("cpu")
# Meta tensors have shapes and no values, and torch checks them by CUDA's rules, also in a build without CUDA.
T4, A100, H100 = (Target(torch.device("meta"), capability) for capability in ((7, 5), (8, 0), (9, 0)))


def assert_near(found, expected, share):
    assert ((found - expected).norm(dim=-1) <= share * expected.norm(dim=-1) + 1e-5).all()


def rows_of_any_size(columns):
    torch.manual_seed(0)
    return torch.randn(4, columns) * torch.tensor([0.01, 1, 5, 0])[:, None]


@pytest.mark.parametrize("many_rows", [False, True])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_layer_equals_compressed_tensors(mixed, name, many_rows):
    layer, module = mixed[0].weights.linear(f"model.{name}"), mixed[1].get_submodule(f"model.{name}")
    x = rows_of_any_size(layer.values.shape[1])
    assert_near(make_linear(layer, CPU, many_rows)(x) - module.bias, module(x[None])[0] - module.bias, 0.003)


@pytest.mark.parametrize(("scheme", "many_rows"), [("w4a16", False), ("w4a16", True), ("fp8", False)])
@torch.no_grad()
def test_a_product_compiles_with_no_graph_break(quantized, scheme, many_rows):
    layer = open_checkpoint(quantized[scheme]).weights.linear("model.decoder.layers.0.fc1")
    product, x = make_linear(layer, CPU, many_rows), rows_of_any_size(128)
    assert torch.equal(Compiler("eager")(type(product).forward, product, x), product(x))


@torch.no_grad()
def test_the_fp8_kernel_is_given_the_checkpoints_own_values(mixed, monkeypatch):
    def product(a, b, row_scales, column_scales, bias, out_dtype, use_fast_accum):
        assert a.dtype == b.dtype == torch.float8_e4m3fn
        return (a.float() @ b.float() * row_scales * column_scales + bias).to(out_dtype)

    monkeypatch.setattr(torch, "_scaled_mm", product)  # a CPU has no kernel with a scale for each row
    name, x = "model.decoder.layers.1.fc1", rows_of_any_size(128)
    found = linear.Fp8(mixed[0].weights.linear(name), CPU)(x)
    assert_near(found, mixed[1].get_submodule(name)(x[None])[0], 0.01)


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16", "fp8"])
def test_a_quantized_model_follows_the_reference(tiny_run, scheme):
    audios = demo_audio(1)
    ours, theirs = (whisperq.load(tiny_run[0] / scheme, runtime) for runtime in ("torch", "transformers"))
    assert ours.execution.kernels == ("emulated" if scheme == "fp8" else "native")
    found, expected = ([result.text for result in model.transcribe_batch(audios, "en")] for model in (ours, theirs))
    score = whisperq.ErrorRate().compute(predictions=found, references=expected)
    assert score <= (0 if scheme == "w4a16" else 0.06)  # rounded activations turn float noise into near-ties


@pytest.mark.parametrize(
    ("scheme", "target", "kernels"),
    [
        ("w8a8", T4, "native"),
        ("fp8", A100, "emulated"),
        ("fp8", H100, "native"),
        ("w4a16", T4, "weight-only"),
        ("w4a16", A100, "native"),
    ],
)
def test_a_row_names_the_kernels_that_the_card_has(quantized, scheme, target, kernels):
    assert describe(open_checkpoint(quantized[scheme]).weights, target).kernels == kernels


def test_features_on_the_device_equal_the_hosts(small_model):
    audio, network = babble(0, 3), Network(open_checkpoint(small_model).weights, CPU)
    np.testing.assert_allclose(network.features(torch.tensor(audio[None]))[0], log_mel(audio, 80), atol=2e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", ["float", "w8a8", "w4a16", "fp8"])
def test_cuda_kernels_follow_the_cpus(quantized, scheme):
    models = [whisperq.load(quantized[scheme], "torch", device=device) for device in ("cpu", "cuda")]
    cpu, cuda = (step_logits(model, babble(0), [257, 40, 41, 42]).ravel() for model in models)
    assert np.corrcoef(cpu, cuda)[0, 1] > 0.97


@pytest.mark.gpu
@pytest.mark.parametrize("fold", [None, 16])
def test_cuda_graphs_hear_what_the_cpu_hears(fold):
    audios = demo_audio(4)
    cpu, cuda = (whisperq.load(TINY, "torch", device=device, fold=fold) for device in ("cpu", "cuda"))
    expected = [result.text for result in cpu.transcribe_batch(audios, "en")]
    for size in (1, 4, 1):
        found = [result.text for result in cuda.transcribe_batch(audios, "en", batch_size=size)]
        assert whisperq.ErrorRate().compute(predictions=found, references=expected) < 0.05
