"""whisperq's Triton product, in Triton's interpreter, and the race that lets it in."""

import os
import subprocess
import sys

import pytest
import torch

from whisperq.checkpoint import open_checkpoint
from whisperq.runtimes.torch import racing
from whisperq.runtimes.torch.engine import describe, with_kernel_names
from whisperq.runtimes.torch.linear import EightBit, Int8Weights, Target
from whisperq.runtimes.torch.network import Network

triton_product = pytest.importorskip("whisperq.runtimes.torch.triton_product", reason="Triton is only for Linux")
FP8 = torch.float8_e4m3fn


@pytest.mark.parametrize("rows", [1, 17, 257])
@pytest.mark.parametrize(("left", "right"), [(torch.int8, torch.int8), (FP8, FP8), (torch.float16, torch.int8)])
def test_the_kernel_equals_float_arithmetic(left, right, rows):
    torch.manual_seed(0)
    x, weight = torch.randint(-128, 128, (rows, 272)).to(left), torch.randint(-128, 128, (144, 272)).to(right)
    x[0], weight[0] = -128, -128  # the largest sum
    scales, rounded = torch.rand(144) / 1000, left == right
    row_scales, bias = (torch.rand(rows, 1) / 10, torch.randn(144).half()) if rounded else (None, None)
    expected = x.double() @ weight.double().t() * scales
    expected = expected * row_scales + bias if rounded else expected
    found = triton_product.launch(x, row_scales, weight, scales, bias, torch.float16)
    torch.testing.assert_close(found.double(), expected, rtol=0.001, atol=0.001)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from whisperq.runtimes.torch.triton_product import TILES, kernel

for card, left, right in CASES:
    for *tile, warps, stages in TILES.values():
        types = [f"*{left}", "*fp32", f"*{right}", "*fp32", "*fp16", "*fp16", *["i32"] * 2, *["constexpr"] * 4]
        fixed = dict(zip(kernel.arg_names[-4:], [1280, *tile]))
        aligned = {(at,): [["tt.divisibility", 16]] for at in (0, 1, 2, 3, 4, 5, 7)}
        source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types)), fixed, aligned)
        built = triton.compile(source, GPUTarget("cuda", card, 32), {"num_warps": warps, "num_stages": stages})
        print(built.metadata.shared, "mma" in built.asm["ptx"])
"""


@pytest.mark.slow
def test_the_kernel_compiles_for_a_cards_tensor_cores(tmp_path):
    cases = [(card, left, "i8") for card in (80, 90) for left in ("i8", "fp16")] + [(90, "fp8e4nv", "fp8e4nv")]
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = f"CASES = {cases}{COMPILE}"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = [line.split() for line in done.stdout.splitlines()]
    assert len(built) == len(cases) * len(triton_product.TILES)
    assert all(int(shared) <= 163 * 1024 and uses == "True" for shared, uses in built)  # an A100's shared memory


@pytest.mark.parametrize("kernel", ["faster", "slower", "wrong", "broken"])
@torch.no_grad()
def test_the_kernel_is_used_only_when_it_is_right_and_faster(small_w8a8, kernel, monkeypatch, tmp_path):
    def milliseconds(work):
        timed.append(work)
        return 1 if getattr(work.func, "__name__", "") == "in_triton" else 0.9 if kernel == "slower" else 2

    def launch(*given):
        return {"wrong": lambda: 1.05 * real(*given), "broken": lambda: 1 / 0}.get(kernel, lambda: real(*given))()

    timed, real = [], triton_product.launch
    monkeypatch.setenv("WHISPERQ_CACHE", str(tmp_path))
    for name, value in (("_CHECKED_ROWS", [1]), ("_milliseconds", milliseconds)):
        monkeypatch.setattr(racing, name, value)
    monkeypatch.setattr(triton_product, "launch", launch)
    weights, target = open_checkpoint(small_w8a8).weights, Target.of("cpu")
    network, x = Network(weights, target), torch.randn(2, 1, 128)
    expected = network.decoder[0].fc1(x), network.head(x)
    racing.choose_kernels(network, weights)
    count, wins = len(timed), kernel == "faster"
    racing.choose_kernels(network, weights)
    assert len(timed) == count and bool(count) == (kernel in ("faster", "slower"))  # the result is remembered

    assert {layer.fused for layer in network.modules() if isinstance(layer, EightBit)} == {wins}
    assert isinstance(network.head, Int8Weights) == wins
    named = (
        ("the head's weights in int8", "kernels: whisperq's Triton product") if wins else ("kernels: torch._int_mm",)
    )
    assert with_kernel_names(describe(weights, target), network).deviations == named
    if wins:
        compiled = torch.compile(network.decoder[0].fc1, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(x), expected[0])
        assert (network.head(x) - expected[1]).norm() < 0.02 * expected[1].norm()
