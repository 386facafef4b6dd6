from functools import partial

import pytest
import torch

import tsrt
from tests.ops.kernel_checks import poisoned


@pytest.fixture(params=["cpp", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def draw(backend):
    """`to_image` of an array on one back end, as a CPU tensor."""
    return partial(_draw, backend)


def _draw(backend, x, method, *arguments, **options):
    series = torch.as_tensor(x, device="cuda" if backend == "cuda" else "cpu")
    by_torch = method == "wavelet" or options.get("window", 0) > 64
    with poisoned():
        images = tsrt.to_image(
            series, method, *arguments, backend="auto" if by_torch else backend, **options
        )
    assert (images.device, images.dtype) == (series.device, torch.float32)
    return images.cpu()
