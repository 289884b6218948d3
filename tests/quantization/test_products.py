import pytest
import torch

from whisperq.quantization.gptq import add_product, quick_linear


@pytest.mark.parametrize("rows", [1, 127, 128, 333])
@torch.no_grad()
def test_they_equal_torchs_own(rows):
    torch.manual_seed(0)
    x, weight, bias, total = torch.randn(1, rows, 150), torch.randn(70, 150), torch.randn(70), torch.ones(150, 70)
    expected = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(quick_linear(x, weight, bias), expected, atol=1e-3, rtol=1e-4)
    add_product(total, x[0], expected[0], 2)
    torch.testing.assert_close(total, 1 + 2 * x[0].T @ expected[0], atol=1e-2, rtol=1e-4)
