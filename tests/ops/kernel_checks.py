"""What the tests of the fused ops share."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

# The interpreter has no bfloat16 arithmetic.
DTYPES = [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def normal(*shape, seed=0, dtype=torch.float32, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)


def chance(share, *shape, seed=0, device="cpu"):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < share).to(device)


def scattered(tensor):
    """The same values with the axes reversed in memory and a gap after each."""
    room = tensor.new_ones((*tensor.shape[::-1], 2))
    return room[..., 0].permute(*range(tensor.ndim - 1, -1, -1)).copy_(tensor)


def far_apart(tensor, axis):
    """The same values, so spread along `axis` that the last offsets need more than 32 bits.

    The stride itself fits in 32 bits, and the memory in between is never touched.
    """
    strides = list(tensor.contiguous().stride())
    strides[axis] = 2**31 // (tensor.shape[axis] - 1) + 2**16
    assert strides[axis] < 2**31
    try:
        room = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    except RuntimeError:
        pytest.skip("needs address space for 2**31 elements")
    return room.copy_(tensor)


@contextmanager
def poisoned():
    """Fill fresh tensors with NaN (True, for booleans), so that a missed store shows."""
    new_empty = torch.Tensor.new_empty

    def filled(*arguments, **options):
        tensor = new_empty(*arguments, **options)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else 1)

    with patch.object(torch.Tensor, "new_empty", filled):
        yield


def with_gradients(function, *inputs):
    """The results of a call, then its inputs' gradients under fixed random weights on them."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    with poisoned():
        results = function(*inputs)
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        trained = [result for result in results if result.requires_grad]
        weights = [  # every type holds these exactly
            scattered(normal(*result.shape, seed=seed, dtype=torch.bfloat16).to(result))
            for seed, result in enumerate(trained)
        ]
        return [*results, *torch.autograd.grad(trained, inputs, weights)]


def assert_matches(results, expected, dtype=torch.float32):
    """Each result is within the type's tolerance, as a share of its oracle's largest value."""
    for index, (result, oracle) in enumerate(zip(results, expected, strict=True)):
        oracle = oracle.detach().cpu().double()
        largest = oracle.nan_to_num(0, 0, 0).abs().max().item() if oracle.numel() else 0
        torch.testing.assert_close(
            result.detach().cpu().double(),
            oracle,
            rtol=0,
            atol=TOLERANCE[dtype] * max(largest, 0.1),
            equal_nan=True,
            msg=lambda message, index=index: f"result {index}: {message}",
        )


def assert_compiles(function, *inputs):
    """torch.compile takes the call and its backward as one graph, with the same results."""
    torch.compiler.reset()  # all partials share one frame, and so one limit on recompiling
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_matches(with_gradients(compiled, *inputs), with_gradients(function, *inputs))


def assert_replays(function, *inputs):
    """A CUDA graph captures the call, which rules out host synchronisation, and follows inputs."""
    function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function(*inputs)
    inputs[0].copy_(inputs[0].flip(0))
    graph.replay()
    assert_matches(results, function(*inputs))


def ragged_mask(channels, patches, device):
    """Three samples: one with holes, one with fewer channels and patches, and one all padding."""
    mask = chance(0.85, 3, channels, patches, device=device)
    mask[1, (channels + 2) // 3 :], mask[1, :, patches // 2 + 1 :], mask[2] = False, False, False
    mask[:2, 0, 0] = True
    return mask
