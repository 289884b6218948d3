"""The torch runtime's kernels and its device loop. All but the marked tests run on a CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import SHAPES, TINY, babble, demo_audio, make_whisper, step_logits
from schemes import LAYERS
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.features import log_mel
from whisperq.decoding.model import Model
from whisperq.runtimes.torch import linear
from whisperq.runtimes.torch.engine import describe
from whisperq.runtimes.torch.linear import Target, make_linear
from whisperq.runtimes.torch.loop import DeviceEngine, Program
from whisperq.runtimes.torch.network import Network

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


@torch.no_grad()
def test_the_fp8_kernel_is_given_the_checkpoints_own_values(mixed, monkeypatch):
    def product(a, b, row_scales, column_scales, out_dtype):
        assert a.dtype == b.dtype == torch.float8_e4m3fn
        return (a.float() @ b.float() * row_scales * column_scales).to(out_dtype)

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


def both_loops(folder, fold):
    host = whisperq.load(folder, "torch", fold=fold)
    return host, Model(DeviceEngine(host.engine.steps, host.checkpoint.vocabulary, fold), host.checkpoint)


def outcomes(model, audios, language=None, **options):
    results = model.transcribe_batch(audios, language, **options)
    return [(result.tokens, result.language, result.stop_reason) for result in results]


@pytest.mark.parametrize("fold", [None, 16])
@pytest.mark.parametrize("shape", ["large-v3", "distil.en"])
def test_the_device_loop_equals_the_hosts(tmp_path, shape, fold):
    host, device = both_loops(make_whisper(tmp_path, **SHAPES[shape]), fold)
    # Whole buckets, so that both fold alike. The sizes go up and down, since programs share their memory.
    for count, seconds, options in ((1, 5, {}), (3, 2.5, {"max_tokens": 11}), (2, 5, {"timestamps": True}), (1, 5, {})):
        audios, languages = [babble(seed, seconds) for seed in range(count)], [None, "en", None][:count]
        assert outcomes(device, audios, languages, **options) == outcomes(host, audios, languages, **options)


def test_the_device_loop_ends_each_real_clip_where_the_hosts_does():
    host, device = both_loops(TINY, None)
    audios = [audio[: 30_000 * (1 + at)] for at, audio in enumerate(demo_audio(3))]
    expected = outcomes(host, audios)
    assert outcomes(device, audios) == expected
    assert len({len(tokens) for tokens, _, _ in expected}) == 3


def program_for(checkpoint, target, rows, fold=16):
    network = Network(checkpoint.weights, target)
    store = torch.zeros(2, 2 * rows * 128 * (1500 + 48), dtype=target.dtype, device=target.device)
    return network, Program(network, checkpoint.vocabulary, store, rows, 80_000, fold)


@pytest.mark.parametrize("scheme", ["float", "w8a8", "w4a16", "fp8"])
@torch.no_grad()
def test_the_encoder_and_the_step_compile_with_no_graph_break(quantized, scheme):
    torch.compiler.reset()
    (_, eager), (_, compiled) = (program_for(open_checkpoint(quantized[scheme]), CPU, 2) for _ in range(2))
    encode, step = (torch.compile(work, fullgraph=True, backend="eager") for work in (compiled.encode, compiled.step))
    for work in (eager.encode, encode, *[eager.step, step] * 6):
        work()
    assert torch.equal(compiled.tokens, eager.tokens) and compiled.tokens[:, 4:7].any()


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append((operator.overloadpacket.__name__, args))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("scheme", "kernel"), [("w8a8", "_int_mm"), ("fp8", "_scaled_mm"), ("w4a16", "_weight_int4pack_mm")]
)
@torch.no_grad()
def test_cuda_kernels_get_the_shapes_that_they_demand(quantized, scheme, kernel, rows):
    """Any wait on the host for a value would raise too."""
    checkpoint = open_checkpoint(quantized[scheme])
    assert checkpoint.shape.vocabulary % 8  # as awkward as 51,865
    # torch's rule for the int4 kernel reads an attribute that only a FakeTensor has.
    with FakeTensorMode(allow_non_fake_inputs=True) if scheme == "w4a16" else nullcontext():
        network, program = program_for(checkpoint, H100, rows)
        with Calls() as calls:
            program.encode()
            program.step()
    assert len(network.head.weight) % 16 == 0
    products = [args[:2] for name, args in calls.seen if name == kernel]
    assert len(products) >= 2 * 6
    for left, right in products:
        assert left.is_contiguous() and left.shape[1] % 16 == 0
        if kernel == "_weight_int4pack_mm":
            assert left.dtype == torch.bfloat16
        else:
            assert right.t().is_contiguous() and right.shape[1] % 16 == 0
            assert kernel != "_int_mm" or left.shape[0] > 16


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
