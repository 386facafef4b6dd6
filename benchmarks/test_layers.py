"""The layers that the models share, beside eager and compiled PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tsrt.ops import Segments, onednn, rms_norm, segment_attention
from tsrt.ops.attention import rotary_table
from tsrt.ops.linear import PackedLinear
from tsrt.ops.scaling import scale_patches

NAMES = ["tsrt", "eager", "torch.compile"]


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def contend(measure, case, name, ours, plain, rounds=30):
    call = {"tsrt": ours, "eager": plain}.get(name) or torch.compile(plain, dynamic=False)
    measure(case, name, call, rounds, lambda y: (y.float() - plain().float()).abs().mean())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rows", [35, 1120])
@pytest.mark.parametrize("name", ["tsrt", "eager", "oneDNN"])
def test_feed_forward(measure, name, rows, dtype):
    """Twelve layers, so that the weights come from memory, as they do in a model."""
    if not onednn.supports(dtype):
        pytest.skip(f"oneDNN lacks {dtype} here")
    backend = {"tsrt": "auto", "eager": "torch", "oneDNN": "onednn"}[name]
    x, up, down = torch.randn(rows, 768), torch.randn(3072, 768) / 28, torch.randn(768, 3072) / 55
    layers = [
        (
            PackedLinear(
                up.to(dtype, copy=True), norm_eps=1e-6, activation="relu", backend=backend
            ),
            PackedLinear(down.to(dtype, copy=True), backend=backend),
        )
        for _ in range(12)
    ]
    expected = x + F.relu(F.rms_norm(x, [768], eps=1e-6) @ up.T) @ down.T

    def call():
        for first, second in layers:
            y = second(first(x), x)
        return y

    case = f"12 feed-forward layers, {rows} tokens, {dtype}"
    measure(case, name, call, 7, lambda y: (y - expected).abs().mean())


@pytest.mark.parametrize("rows", [1, 1024])
@pytest.mark.parametrize("name", NAMES[:2])
def test_scale_patches(measure, name, rows):
    history, future = torch.randn(rows, 536).double().cumsum(1).split([512, 24], 1)
    arguments = history.contiguous(), future.contiguous(), 16, 8192, True
    calls = [lambda b=b: scale_patches(*arguments, b)[0] for b in ("cpp", "torch")]
    contend(measure, f"scale_patches {rows} x 512", name, *calls)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_rms_norm(measure, name):
    x = torch.randn(32_768, 768, device="cuda")
    calls = [lambda b=b: rms_norm(x, dtype=torch.bfloat16, backend=b) for b in ("triton", "torch")]
    contend(measure, "rms_norm 32768 x 768 on cuda", name, *calls)


@pytest.mark.parametrize("length", [35, 515])
@pytest.mark.parametrize("name", NAMES)
def test_attention(measure, device, name, length):
    """The peer is the plain batched form, which equal lengths allow."""
    count, dtype = (32_768, torch.bfloat16) if device.type == "cuda" else (1120, torch.float32)
    count //= length
    qkv = torch.randn(count * length, 3, 12, 64, device=device, dtype=dtype)
    segments = Segments.from_labels(np.arange(count).repeat(length)).to(device)
    rotary = rotary_table(torch.arange(length, device=device).repeat(count), 64)

    def plain():
        cos, sin = rotary[:length].to(dtype).chunk(2, -1)
        *turned, v = qkv.view(count, length, 3, 12, 64).permute(2, 0, 3, 1, 4)
        halves = (x.chunk(2, -1) for x in turned)
        q, k = (torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in halves)
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(0, 1)

    def ours():
        return segment_attention(qkv, segments, scale=0.125, rotary=rotary)

    contend(measure, f"segment_attention {count} x {length} on {device}", name, ours, plain)
