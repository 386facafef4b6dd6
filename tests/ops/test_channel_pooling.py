from functools import partial
from itertools import product

import pytest
import torch

from tests.ops.kernel_checks import (
    DTYPES,
    assert_compiles,
    assert_matches,
    assert_replays,
    far_apart,
    normal,
    ragged_mask,
    scattered,
    with_gradients,
)
from tsrt import InputError
from tsrt.ops import channel_pool


def problem(channels, patches, query_shape, dtype=torch.float32, device="cpu"):
    query = normal(*query_shape, seed=1, dtype=dtype, device=device) * 2
    mask = ragged_mask(channels, patches, device)
    tokens = normal(3, channels, patches, query.numel(), dtype=dtype, device=device)
    return tokens.masked_fill(~mask[..., None], torch.nan), query, mask


def patch_by_patch(tokens, query, mask, min_channels):
    out = torch.zeros_like(tokens[:, 0])
    for sample, patch in product(range(len(mask)), range(mask.shape[2])):
        parts = tokens[sample, mask[sample, :, patch], patch].unflatten(1, query.shape)
        if mask[sample].any(1).sum() >= min_channels:
            weights = (torch.einsum("chd,hd->ch", parts, query) / query.shape[1] ** 0.5).softmax(0)
            out[sample, patch] = torch.einsum("ch,chd->hd", weights, parts).flatten()
        elif len(parts):
            out[sample, patch] = parts.mean(0).flatten()
    return out


@pytest.mark.parametrize("min_channels", [1, 2, 3, 4])  # the second sample has three
def test_definition_matches_a_loop(min_channels):
    tokens, query, mask = problem(7, 5, (2, 9), torch.float64)
    options = {"mask": mask, "min_channels": min_channels}
    assert_matches(
        with_gradients(partial(channel_pool, **options), tokens, query),
        with_gradients(partial(patch_by_patch, **options), tokens, query),
        torch.float64,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("channels", "patches", "query_shape", "min_channels"),
    [(2, 3, (37,), 2), (7, 3, (3, 24), 4), (13, 1, (5, 1), 2)],
)
def test_kernel_and_backward(
    channels, patches, query_shape, min_channels, dtype, triton_device, monkeypatch
):
    monkeypatch.setattr("tsrt.kernels.channel_pooling.BACKWARD_PROGRAMS", 4)
    tokens, query, mask = problem(channels, patches, query_shape, dtype, triton_device)
    tokens = (
        tokens.transpose(1, 2).contiguous().transpose(1, 2) if channels > 2 else scattered(tokens)
    )
    pool = partial(channel_pool, mask=scattered(mask), min_channels=min_channels)
    assert_matches(
        with_gradients(partial(pool, backend="triton"), tokens, scattered(query)),
        with_gradients(pool, tokens.double(), query.double()),
        dtype,
    )


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_a_lone_channel_keeps_its_tokens(backend, triton_device):
    tokens, query = normal(2, 1, 2, 6, device=triton_device), normal(6, device=triton_device)
    assert torch.equal(channel_pool(tokens, query, backend=backend), tokens[:, 0])


@pytest.mark.parametrize(("shape", "axis"), [((3, 2, 1), 0), ((1, 259, 1), 1), ((1, 2, 3), 2)])
def test_offsets_are_64_bit(shape, axis, triton_device):
    tokens = normal(*shape, 8, dtype=torch.float16, device=triton_device)
    query = normal(8, seed=1, device=triton_device)
    assert_matches(
        with_gradients(partial(channel_pool, backend="triton"), far_apart(tokens, axis), query),
        with_gradients(channel_pool, tokens.double(), query.double()),
        torch.float16,
    )


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_composes_with_torch_compile(backend, triton_device):
    tokens, query, mask = problem(4, 2, (2, 5), device=triton_device)
    assert_compiles(
        partial(channel_pool, mask=mask, min_channels=3, backend=backend), tokens, query
    )


@pytest.mark.gpu
def test_composes_with_cuda_graphs():
    pool = partial(channel_pool, min_channels=3)
    assert_replays(pool, normal(2, 4, 5, 64, device="cuda"), normal(64, device="cuda"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens": torch.zeros(3, 4, 8)}, "batch, channels, patches, width"),
        ({"tokens": torch.zeros(3, 0, 5, 8)}, "no empty axis"),
        ({"query": torch.zeros(2, 8)}, "query must have shape"),
        ({"mask": torch.ones(3, 5, 4)}, r"mask must have shape \[3, 4, 5\]"),
        ({"min_channels": 0}, "min_channels must be"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(InputError, match=message):
        channel_pool(**{"tokens": torch.zeros(3, 4, 5, 8), "query": torch.zeros(8)} | change)
