import numpy as np
import pytest
import torch

from tsrt.ops.activation import finish
from tsrt.ops.linear import PackedLinear


def gated(y, function):
    gate, value = np.split(y, 2, axis=-1)
    return function(gate) * value


def normal_cdf(y):
    return torch.special.ndtr(torch.from_numpy(y)).numpy()


ACTIVATIONS = {
    "none": lambda y: y,
    "relu": lambda y: np.maximum(y, 0),
    "gelu": lambda y: y * normal_cdf(y),
    "gated_silu": lambda y: gated(y, lambda g: g / (1 + np.exp(-g))),
    "gated_gelu": lambda y: gated(
        y, lambda g: g / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3)))
    ),
}
CASES = [(name, True) for name in ACTIVATIONS] + [("gated_silu", False), ("gated_gelu", False)]


@pytest.mark.parametrize(("activation", "has_residual"), CASES)
@pytest.mark.parametrize("is_narrow", [False, True])
def test_triton_matches_numpy(triton_device, activation, has_residual, is_narrow):
    torch.manual_seed(0)
    narrow = torch.bfloat16 if triton_device.type == "cuda" else torch.float16
    x = (3 * torch.randn(3, 70, 21)).to(narrow if is_narrow else torch.float32).mT
    x[1, 2, 3] = torch.nan
    expected = ACTIVATIONS[activation](x.double().numpy())
    residual = torch.randn(expected.shape, device=triton_device) if has_residual else None
    found = finish(x.to(triton_device), activation, residual, "triton")
    assert found.dtype == (torch.float32 if has_residual else x.dtype)
    expected = expected + (residual.cpu().numpy() if has_residual else 0)
    rounding = max(torch.finfo(found.dtype).eps, 1e-5)
    np.testing.assert_allclose(found.cpu().double(), expected, rtol=rounding, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_in_a_products_epilogue(dtype, activation, has_bias):
    torch.manual_seed(0)
    weight, x = (torch.randn(200, 96) / 10).to(dtype), torch.randn(3, 11, 96).to(dtype)
    bias = torch.randn(200).to(dtype) * has_bias
    layer = PackedLinear(weight.cuda(), bias.cuda() if has_bias else None, activation=activation)
    expected = ACTIVATIONS[activation]((x.double() @ weight.double().T + bias).numpy())
    rounding = 1e-5 if dtype == torch.float32 else 2**-8
    np.testing.assert_allclose(layer(x.cuda()).double().cpu(), expected, rounding, rounding / 2)
