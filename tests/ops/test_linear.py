import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from tests.ops.test_activation import ACTIVATIONS
from tsrt import InputError
from tsrt.ops import onednn
from tsrt.ops.linear import PackedLinear, has_kernel


def require(backend, dtype):
    if backend == "cpp" and not has_kernel(dtype):
        pytest.skip(f"needs the instructions for {dtype}")
    if backend == "onednn" and not onednn.supports(dtype):
        pytest.skip("needs oneDNN")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("backend", ["torch", "cpp", "onednn"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([1, 2, 7, 8, 9, 35, 300]),
    inputs=st.sampled_from([2, 18, 48, 130, 3072]),
    outputs=st.integers(1, 150),
    activation=st.sampled_from(sorted(ACTIVATIONS)),
    extras=st.tuples(*[st.booleans()] * 5),
)
def test_matches_numpy(backend, dtype, rows, inputs, outputs, activation, extras):
    require(backend, dtype)
    has_bias, has_norm, centre, has_residual, is_narrow = extras
    centre &= inputs > 2  # two close values, centred and normalised, keep few of float32's digits
    torch.manual_seed(0)
    height = outputs * (2 if activation.startswith("gated") else 1)
    weight = (torch.randn(height, inputs) / inputs**0.5).to(dtype)
    x = (1 + 2 * torch.randn(inputs, rows)).T.to(dtype if is_narrow else torch.float32)
    bias = torch.randn(height) if has_bias else None
    residual = torch.randn(outputs, rows).T if has_residual else None

    y = x.double().numpy()
    if has_norm:
        y = y - centre * y.mean(-1, keepdims=True)
        y = y / np.sqrt((y**2).mean(-1, keepdims=True) + 1e-6)
    y = y @ weight.double().numpy().T + (bias.numpy() if has_bias else 0)
    expected = ACTIVATIONS[activation](y) + (residual.numpy() if has_residual else 0)

    options = {"norm_eps": 1e-6 if has_norm else None, "centre": centre, "activation": activation}
    found = PackedLinear(weight, bias, backend=backend, **options)(x, residual)
    tolerance = (2e-5 if dtype == torch.float32 else 3e-2) * max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found.double(), expected, atol=tolerance)


@pytest.mark.parametrize("backend", ["torch", "cpp"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([1, 7, 9, 300]),
    inputs=st.sampled_from([16, 96, 192, 384, 3072]),
    outputs=st.integers(1, 150),
    extras=st.tuples(*[st.booleans()] * 4),
)
def test_int8_matches_integer_arithmetic(backend, rows, inputs, outputs, extras):
    require(backend, torch.int8)
    has_norm, centre, gates, is_narrow = extras
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs * (1 + gates), inputs), torch.randn(outputs * (1 + gates))
    x = (1 + torch.randn(rows, inputs)).to(torch.bfloat16 if is_narrow else torch.float32)
    residual, block = torch.randn(rows, outputs), np.gcd(inputs, 256)

    def rounded(values):
        values = values.reshape(len(values), -1, block) @ hadamard(block) / block**0.5
        step = np.abs(values).max(axis=(1, 2), keepdims=True) / 127
        return ((values / step).round() * step).reshape(len(values), -1)

    y = x.double().numpy()
    if has_norm:
        y = y - centre * y.mean(-1, keepdims=True)
        y = y / np.sqrt((y**2).mean(-1, keepdims=True) + 1e-6)
    activation = "gated_silu" if gates else "none"
    y = rounded(y) @ rounded(weight.double().numpy()).T + bias.numpy()
    expected = ACTIVATIONS[activation](y) + residual.numpy()

    options = {"norm_eps": 1e-6 if has_norm else None, "centre": centre, "activation": activation}
    found = PackedLinear(weight, bias, dtype=torch.int8, backend=backend, **options)(x, residual)
    # A value within rounding of half a step may go either way, so a few results differ by a step.
    errors = np.abs(found.numpy() - expected) / np.abs(expected).max()
    assert np.median(errors) < 1e-4
    assert errors.max() < 5e-3


@pytest.mark.parametrize("backend", ["torch", "cpp"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([1, 5, 6, 7, 300]),
    inputs=st.sampled_from([16, 48, 576, 3072]),
    outputs=st.integers(1, 150),
    activation=st.sampled_from(sorted(ACTIVATIONS)),
    extras=st.tuples(*[st.booleans()] * 3),
)
def test_int16_is_close_to_float64(backend, rows, inputs, outputs, activation, extras):
    require(backend, torch.int16)
    has_norm, centre, is_narrow = extras
    torch.manual_seed(0)
    height = outputs * (2 if activation.startswith("gated") else 1)
    weight, bias = torch.randn(height, inputs) / inputs**0.5, torch.randn(height)
    x = (1 + torch.randn(rows, inputs)).to(torch.bfloat16 if is_narrow else torch.float32)
    residual = torch.randn(rows, outputs)

    y = x.double().numpy()
    if has_norm:
        y = y - centre * y.mean(-1, keepdims=True)
        y = y / np.sqrt((y**2).mean(-1, keepdims=True) + 1e-6)
    y = ACTIVATIONS[activation](y @ weight.double().numpy().T + bias.numpy()) + residual.numpy()

    options = {"norm_eps": 1e-6 if has_norm else None, "centre": centre, "activation": activation}
    found = PackedLinear(weight, bias, dtype=torch.int16, backend=backend, **options)(x, residual)
    np.testing.assert_allclose(found, y, atol=2e-3 * max(np.abs(y).max(), 1))


@pytest.mark.parametrize("inputs", [16, 768, 65_536])
def test_int16_sums_do_not_overflow_when_rows_are_parallel(inputs):
    require("cpp", torch.int16)
    torch.manual_seed(0)
    rows = torch.stack([torch.ones(inputs), torch.eye(1, inputs)[0], torch.randn(inputs)])
    rows = torch.cat([rows, -1e6 * rows, 1e-6 * rows, 0 * rows])
    found = PackedLinear(rows, dtype=torch.int16, backend="cpp")(rows)
    lengths = rows.norm(dim=1)
    assert ((found - rows @ rows.T).abs() <= 5e-3 * lengths * lengths[:, None]).all()


def test_int8_keeps_its_resolution_beside_a_huge_value():
    torch.manual_seed(0)
    weight, x = torch.randn(64, 768), torch.randn(20, 768)
    x[:, 5], weight[:, 5] = 100, 0
    found, expected = PackedLinear(weight, dtype=torch.int8)(x), x @ weight.T
    assert (found - expected).norm() < 0.05 * expected.norm()  # plain rounding gives 0.23


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_thread_count_gives_the_same_bits(threads):
    require("cpp", torch.float32)
    torch.manual_seed(0)
    layer, x = PackedLinear(torch.randn(100, 1024), norm_eps=1e-6), torch.randn(2, 150, 1024)
    expected, before = layer(x), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert torch.equal(layer(x), expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.int8])
def test_nan_stays_in_its_row_and_survives_relu(dtype):
    x = torch.ones(9, 64)
    x[4, 0] = torch.nan
    found = PackedLinear(torch.ones(48, 64), dtype=dtype, activation="relu")(x)
    assert found.isnan().all(1).tolist() == [row == 4 for row in range(9)]


def test_wrong_shapes_are_refused():
    require("cpp", torch.float32)
    layer = PackedLinear(torch.ones(4, 8), backend="cpp")
    with pytest.raises(InputError, match="x must be"):
        layer(torch.ones(2, 9))
    with pytest.raises(InputError, match="residual must be"):
        layer(torch.ones(2, 8), torch.ones(4))
    with pytest.raises(InputError, match="cannot run on the cpp"):
        PackedLinear(torch.ones(4, 7, dtype=torch.bfloat16), backend="cpp")
