"""What tests and benchmarks share: the `gpu` mark and the `device` fixture."""

import os

import pytest
import torch

# httpcore2 hands this to epoll when a connection is slow, and epoll overflows past 24 days.
if wait := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(wait), 86_400))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)
