import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from tsrt import InputError
from tsrt.ops import Segments, segment_attention
from tsrt.ops.attention import rotary_table

LENGTHS = [[1], [1, 2, 3, 4, 5] * 3, [16, 17, 35], [130, 1]]


def oracle(qkv, labels, positions, scale, rotate, bias):
    """One query at a time, with the rotation as a complex product."""
    q, k, v = qkv.double().numpy().transpose(1, 0, 2, 3)
    half = q.shape[-1] // 2
    turn = np.exp(1j * rotate * positions[:, None, None] * 1e4 ** (-np.arange(half) / half))
    q, k = ((x[..., :half] + 1j * x[..., half:]) * turn for x in (q, k))
    out = np.empty_like(v)
    for i, label in enumerate(labels):
        mates = labels == label
        scores = scale * (q[i] * k[mates].conj()).real.sum(-1)
        if bias is not None:
            scores += bias.numpy().T[np.clip(positions[mates] - positions[i], -4, 4) + 4]
        weights = np.exp(scores - scores.max(0))
        out[i] = ((weights / weights.sum(0))[..., None] * v[mates]).sum(0)
    return out


def check(lengths, backend, device, width=64, extras=True, dtype=torch.float32, tolerance=2e-5):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    positions = rng.integers(-20, 20, len(labels))
    qkv = torch.tensor(rng.normal(size=(3, len(labels), 2, width))).to(dtype).transpose(0, 1)
    bias = torch.tensor(rng.normal(size=(2, 9))).float() if extras else None
    placed = torch.tensor(positions, device=device)
    found = segment_attention(
        qkv.to(device),
        Segments.from_labels(labels).to(device),
        scale=0.3,
        rotary=rotary_table(placed, width) if extras else None,
        bias=bias.to(device) if extras else None,
        positions=placed,
        backend=backend,
    )
    expected = oracle(qkv, labels, positions, 0.3, extras, bias)
    np.testing.assert_allclose(found.cpu().double(), expected, atol=tolerance)


@pytest.mark.parametrize("backend", ["torch", "cpp"])
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("width", [32, 64, 160])
@pytest.mark.parametrize("extras", [False, True])
def test_cpu(lengths, backend, width, extras):
    check(lengths, backend, "cpu", width, extras)


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(("width", "extras"), [(32, False), (64, True)])
def test_triton(triton_device, lengths, width, extras):
    check(lengths, "triton", triton_device, width, extras)


@pytest.mark.parametrize("width", [32, 64, 128])
def test_triton_in_16_bits(triton_device, width):
    dtype = torch.bfloat16 if triton_device.type == "cuda" else torch.float16
    tolerance = 2e-2 if width <= 64 else 3e-2  # scores grow with the width
    check([16, 17, 35], "triton", triton_device, width, dtype=dtype, tolerance=tolerance)


@pytest.mark.parametrize("lanes", [4, 8])
def test_narrower_vectors(lanes):
    script = (
        "from tests.ops.test_attention import *; from tsrt import _layers\n"
        f"assert _layers.simd_lanes() <= {lanes}\n"
        "for lengths in LENGTHS: check(lengths, 'cpp', 'cpu')"
    )
    environment = os.environ | {"TSRT_SIMD_LANES": str(lanes)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("backend", ["torch", "cpp", "triton"])
def test_padding_and_a_spoiled_neighbour_change_nothing(triton_device, backend):
    device = triton_device if backend == "triton" else "cpu"
    torch.manual_seed(0)
    segments = Segments.from_labels([0] * 5 + [1] * 6 + [2] * 3)
    qkv = torch.randn(32, 3, 2, 32, device=device)
    expected = segment_attention(qkv[:14], segments.to(device), backend="torch")
    qkv[6, 2] = qkv[14:] = torch.nan
    found = segment_attention(qkv, segments.padded(32).to(device), backend=backend)
    clean = [*range(5), 11, 12, 13]
    torch.testing.assert_close(found[clean], expected[clean], atol=2e-5, rtol=0)
    assert found[5:11].isnan().all()


def test_gradients():
    torch.manual_seed(0)
    segments, positions = Segments.from_labels([1, 0, 1, 1, 2]), torch.arange(5)
    inputs = [
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(5, 3, 2, 4), (2, 3)]
    ]
    options = {"rotary": rotary_table(positions, 4), "positions": positions}
    assert torch.autograd.gradcheck(
        lambda qkv, bias: segment_attention(qkv, segments, bias=bias, **options), inputs
    )


def test_bad_arguments_are_refused():
    qkv, segments = torch.zeros(3, 3, 2, 32), Segments.from_labels([0, 0, 1])
    with pytest.raises(InputError, match="cover 3 tokens"):
        segment_attention(qkv[:2], segments)
    with pytest.raises(InputError, match="needs positions"):
        segment_attention(qkv, segments, bias=torch.zeros(2, 3))
    with pytest.raises(ValueError, match="do not cover"):
        segment_attention(qkv, segments._replace(order=segments.order + 1), backend="cpp")
