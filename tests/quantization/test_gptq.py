import pytest
import torch

from whisperq.quantization import gptq
from whisperq.quantization.gptq import Grid, damped, round_matrix

GRIDS = [Grid(4, 64), Grid(4, 32, signed_scales=True), Grid(4, 64, symmetric=False), Grid(8, 192)]


@pytest.fixture
def problem():
    torch.manual_seed(0)
    inputs = torch.randn(900, 192) @ (torch.randn(192, 192) * torch.logspace(0, -1.5, 192)[:, None])
    return torch.randn(40, 192), damped(inputs.T @ inputs, 0.01)


def cost(weight, rounded, hessian):
    return ((weight - rounded) @ hessian * (weight - rounded)).sum()


@pytest.mark.parametrize("grid", GRIDS)
def test_it_stays_on_its_grid_and_beats_plain_rounding(problem, grid):
    weight, hessian = problem
    weight[0], weight[1], weight[2] = 0, 1e-12, weight[2].abs()
    rounded, (low, high) = round_matrix(weight, hessian, grid), grid.ends
    assert set(rounded.integers.unique().tolist()) <= set(range(low, high + 1))
    assert set(rounded.zero_points.unique().tolist()) <= ({0} if grid.symmetric else set(range(low, high + 1)))
    assert torch.equal(rounded.scales, rounded.scales.half().float()) and rounded.scales.abs().min() > 0
    assert (rounded.scales < 0).any() == grid.signed_scales and not rounded.dequantized()[0].any()
    groups = weight.view(-1, grid.group)
    scales = groups.abs().amax(1, keepdim=True).clamp(min=1e-9) / (high + 0.5)
    plain = ((groups / scales).round().clamp(low, high) * scales).view(weight.shape)
    assert cost(weight, rounded.dequantized(), hessian) < 0.5 * cost(weight, plain, hessian)


@pytest.mark.parametrize("step", ["round_again", "refit_scales"])
def test_each_polish_lowers_the_error(problem, step, monkeypatch):
    polished = round_matrix(*problem, GRIDS[0]).dequantized()
    monkeypatch.setattr(gptq._Fit, step, lambda *_: None)
    assert cost(problem[0], polished, problem[1]) < cost(
        problem[0], round_matrix(*problem, GRIDS[0]).dequantized(), problem[1]
    )


def test_inputs_that_never_vary_give_plain_rounding(problem):
    rounded = round_matrix(problem[0], damped(torch.zeros(192, 192), 0.1), GRIDS[-1])
    assert (rounded.dequantized() - problem[0]).abs().mean() < 0.01
