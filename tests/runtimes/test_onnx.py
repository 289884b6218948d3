"""Each stock kernel, held against compressed-tensors' own arithmetic on layers that llm-compressor saved."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import babble
from schemes import LAYERS

import whisperq
from whisperq.checkpoint import Record, open_checkpoint
from whisperq.checkpoint.schemes import Rounding, Scheme
from whisperq.checkpoint.weights import Linear
from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import Thinning
from whisperq.runtimes.onnx import deviations, open_steps, session
from whisperq.runtimes.onnx.graph import Graph
from whisperq.runtimes.onnx.linear import Linears, kernel_for
from whisperq.runtimes.onnx.whisper import build_probe
from whisperq.runtimes.table import EXPORTERS


def run_layer(layer, x, folder, bits, few_rows=False):
    graph = Graph(folder / f"layer{bits}.onnx")
    linears = Linears(graph, few_rows)
    graph.output(linears(graph.input("x", np.float32, [1, "n", x.shape[-1]]), layer), "y")
    graph.save()
    return session.open_session(folder / f"layer{bits}.onnx", 1).run(None, {"x": x, **session.activation_inputs(bits)})[
        0
    ]


@pytest.fixture(scope="module")
def safe_bits(tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.onnx"
    build_probe(path)
    return session.safe_activation_bits(path)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_equals_compressed_tensors(mixed, name, tmp_path, safe_bits):
    checkpoint, reference = mixed
    layer, module = checkpoint.weights.linear(f"model.{name}"), reference.get_submodule(f"model.{name}")
    assert kernel_for(layer) == LAYERS[name][2]
    np.testing.assert_allclose(layer.dequantized(), module.weight.detach().numpy(), rtol=1e-3)

    # Rows of very different size: one scale for the whole tensor would flatten the small ones.
    x = np.random.default_rng(0).standard_normal((1, 4, layer.values.shape[1])).astype(np.float32)
    x *= np.array([0.01, 1, 5, 0], np.float32)[:, None]
    with torch.no_grad():
        expected = module(torch.from_numpy(x)).numpy() - layer.bias
    found = run_layer(layer, x, tmp_path, safe_bits) - layer.bias
    if kernel_for(layer) == "int8" and safe_bits == 7 and layer.input_scale:
        found, expected = found[:, 1:], expected[:, 1:]  # the first row is under one step
    same_rounding = kernel_for(layer) == "emulated" or (kernel_for(layer) == "int8" and safe_bits == 8)
    tolerance = (0.003 if same_rounding else 0.04) * np.linalg.norm(expected, axis=-1) + 1e-5
    assert (np.linalg.norm(found - expected, axis=-1) <= tolerance).all()


def test_the_decoders_fused_kernel_is_no_coarser_than_the_scheme(mixed, tmp_path):
    layer = mixed[0].weights.linear("model.encoder.layers.0.fc1")
    x = np.random.default_rng(0).standard_normal((1, 8, 128)).astype(np.float32)
    exact = x @ layer.dequantized().T + layer.bias
    scheme = mixed[1].model.encoder.layers[0].fc1(torch.from_numpy(x)).detach().numpy()
    assert kernel_for(layer, few_rows=True) == "int8-fused"
    assert np.linalg.norm(run_layer(layer, x, tmp_path, 8, True) - exact) < 1.1 * np.linalg.norm(scheme - exact)


def test_a_mixture_with_an_emulated_layer_is_emulated(mixed):
    execution = whisperq.load(mixed[0].folder).execution
    assert (execution.scheme, execution.kernels) == ("mixed", "emulated")


@pytest.mark.parametrize("kernels", ["", "stock"])
@pytest.mark.parametrize("scheme", ["float", "w8a8", "w4a16"])
def test_the_number_of_threads_changes_no_bit(quantized, scheme, kernels, monkeypatch):
    monkeypatch.setenv("WHISPERQ_KERNELS", kernels)
    checkpoint = open_checkpoint(quantized[scheme])

    def logits(threads):
        steps = open_steps(EXPORTERS["onnx"].bundle(checkpoint), checkpoint, threads)
        windows = []
        for samples in (19_200, 40_000, 80_000):  # how a kernel splits its work depends on the length
            audio, layout = np.resize(babble(0), samples), Thinning(8, merge=samples // 2000).lay_out(samples, 2)
            windows.append(steps.encode(log_mel(audio, checkpoint.shape.mels, layout.mel_frames), layout))
        batch = steps.start(windows)
        return [batch.step(np.full((3, new), 5)) for new in (4, 1)]

    for threads in (2, 8):
        np.testing.assert_array_equal(logits(threads), logits(1))


def extreme_layer():
    scheme = Scheme(Rounding(8, "int", "channel"), Rounding(8, "int", "token", dynamic=True))
    values = np.array([[127] * 256, [-128] * 256, [127, -128] * 128] * 8, np.int8)
    return Linear("extreme", values, scheme=scheme, scales=np.ones((24, 1), np.float32))


@pytest.mark.parametrize("few_rows", [False, True])
@pytest.mark.parametrize("rows", [1, 40])
def test_no_width_in_use_saturates(tmp_path, safe_bits, rows, few_rows):
    layer = extreme_layer()
    x = np.resize(np.array([[1.0] * 256, [-1.0] * 256, [1.0, -1.0] * 128], np.float32), (1, rows, 256))
    for bits in {7, safe_bits}:
        np.testing.assert_allclose(
            run_layer(layer, x, tmp_path, bits, few_rows), x @ layer.values.T, atol=0.01 * 128 * 256
        )


@pytest.mark.parametrize(("bits", "fits"), [(7, True), (8, False)])
def test_only_seven_bits_fit_the_sixteen_bit_sums_of_avx2(bits, fits):
    inputs = session.activation_inputs(bits)
    largest = min(255, int(np.rint(1 / inputs["activation_step"])) + int(inputs["activation_zero"]))
    assert (2 * largest * -128 >= -32768 and 2 * largest * 127 <= 32767) == fits


def test_a_saturating_cpu_gets_seven_bits_and_says_so(small_w8a8, monkeypatch):
    monkeypatch.setenv("WHISPERQ_KERNELS", "stock")
    monkeypatch.setattr(session, "safe_activation_bits", lambda probe: 7)
    assert "7-bit activations" in whisperq.load(small_w8a8).execution.deviations
    monkeypatch.setenv("WHISPERQ_ACTIVATION_BITS", "8")
    with pytest.raises(whisperq.InputError, match="WHISPERQ_ACTIVATION_BITS"):
        whisperq.load(small_w8a8)


@pytest.mark.parametrize(
    ("machine", "features", "scheme", "kernels", "expected"),
    [
        ("x86_64", [], "w4a16", "native", ["activations rounded to int8 in blocks"]),
        ("x86_64", [], "w8a8", "native", ["decoder activations scaled by block, not by token"]),
        ("aarch64", ["asimddp"], "w8a8", "native", ["decoder activations scaled by block, not by token"]),
        (
            "aarch64",
            ["asimddp"],
            "w4a16",
            "native",
            ["4-bit layers' activations rounded to int8 by token", "4-bit layers' scales cut to bfloat16"],
        ),
        ("aarch64", [], "w4a16", "weight-only", []),
        ("aarch64", [], "w8a8", "native", ["decoder activations not rounded"]),
    ],
)
def test_the_deviations_are_those_of_this_cpus_kernels(
    quantized, monkeypatch, machine, features, scheme, kernels, expected
):
    checkpoint = open_checkpoint(quantized[scheme])
    bundle = EXPORTERS["onnx"].bundle(checkpoint)
    monkeypatch.setattr(deviations, "platform", SimpleNamespace(machine=lambda: machine, system=lambda: "Linux"))
    monkeypatch.setattr(deviations, "cpu_features", lambda: features)
    found = deviations.describe_ort(bundle, Record.read(bundle), checkpoint.shape, 8, "asked")
    stock = "stock ONNX Runtime kernels (asked)"
    assert (found.kernels, found.deviations) == (kernels, (*expected, "int8 head", "int8 token embedding", stock))


def test_weights_stay_out_of_the_protobuf_so_its_limit_never_binds(small_model, tmp_path):
    whisperq.export(small_model, "onnx", out=tmp_path / "bundle")
    for part in ("encoder", "decoder"):
        assert (tmp_path / "bundle" / f"{part}.onnx").stat().st_size < 100_000
        assert (tmp_path / "bundle" / f"{part}.data").stat().st_size > 2_000_000
