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
from tsrt.ops import channel_attention


def problem(channels, patches, heads, width, dtype=torch.float32, device="cpu"):
    """Query, key and value as slices of one projection, with NaN for padding, and the mask."""
    mask = ragged_mask(channels, patches, device)
    fused = normal(3, channels, patches, 3, heads, width, dtype=dtype, device=device)
    fused[~mask] = torch.nan
    return fused.unbind(3), mask


def patch_by_patch(query, key, value, mask, scale):
    out = torch.zeros_like(query)
    for sample, patch in product(range(len(mask)), range(mask.shape[2])):
        here = sample, mask[sample, :, patch], patch
        weights = (torch.einsum("chd,khd->hck", query[here], key[here]) * scale).softmax(2)
        out[here] = torch.einsum("hck,khd->chd", weights, value[here])
    return out


@pytest.mark.parametrize("scale", [None, 1.0])
def test_definition_matches_a_loop(scale):
    inputs, mask = problem(7, 5, 2, 9, torch.float64)
    assert_matches(
        with_gradients(partial(channel_attention, mask=mask, scale=scale), *inputs),
        with_gradients(partial(patch_by_patch, mask=mask, scale=scale or 1 / 3), *inputs),
        torch.float64,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3, 1, 5), (5, 4, 2, 72), (19, 4, 1, 96), (70, 1, 2, 33)])
def test_kernel_and_backward(shape, dtype, triton_device):
    inputs, mask = problem(*shape, dtype, triton_device)
    attend = partial(channel_attention, mask=scattered(mask))
    results = with_gradients(partial(attend, backend="triton"), *inputs[:2], scattered(inputs[2]))
    assert_matches(results, with_gradients(attend, *(x.double() for x in inputs)), dtype)
    assert not any(result[~mask].any() for result in results)


def test_kernel_takes_hundreds_of_channels_and_sharp_scores(triton_device):
    inputs = normal(3, 1, 259, 1, 1, 8, dtype=torch.float16, device=triton_device)
    attend = partial(channel_attention, scale=8.0)
    assert_matches(
        with_gradients(partial(attend, backend="triton"), *inputs),
        with_gradients(attend, *inputs.double()),
        torch.float16,
    )


def test_offsets_are_64_bit(triton_device):
    inputs = normal(3, 1, 17, 1, 1, 8, dtype=torch.float16, device=triton_device)
    assert_matches(
        with_gradients(partial(channel_attention, backend="triton"), *far_apart(inputs, 2)),
        with_gradients(channel_attention, *inputs.double()),
        torch.float16,
    )


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_composes_with_torch_compile(backend, triton_device):
    inputs, mask = problem(4, 2, 2, 8, device=triton_device)
    assert_compiles(partial(channel_attention, mask=mask, backend=backend), *inputs)


@pytest.mark.gpu
def test_composes_with_cuda_graphs():
    assert_replays(channel_attention, *normal(3, 2, 4, 5, 2, 64, device="cuda"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": torch.zeros(3, 4, 5, 16)}, "heads, head_width"),
        ({"key": torch.zeros(3, 4, 5, 1, 8)}, "key must have shape"),
        ({"value": torch.zeros(3, 4, 5, 2, 8).half()}, "one type"),
        ({"mask": torch.ones(3, 4)}, r"mask must have shape \[3, 4, 5\]"),
        ({"mask": torch.zeros(3, 4, 5)}, "must be boolean"),
    ],
)
def test_refusals(change, message):
    arguments = dict.fromkeys(["query", "key", "value"], torch.zeros(3, 4, 5, 2, 8))
    with pytest.raises(InputError, match=message):
        channel_attention(**arguments | change)
