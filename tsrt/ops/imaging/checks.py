"""What `tsrt doctor` runs to see that the imaging kernels match their definitions."""

from functools import partial

import torch

from tsrt.ops.backends import Backend, self_check
from tsrt.ops.imaging.image import METHODS, to_image
from tsrt.ops.imaging.period import dominant_period


def _series(device: torch.device) -> torch.Tensor:
    noise = torch.randn(3, 300, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    series = torch.sin(torch.arange(300) / torch.tensor([[2.0], [4.0], [7.0]])) + noise / 4
    series[1, 100:104] = torch.nan
    return series.to(device)


def _images(method: str, device: torch.device, backend: Backend) -> tuple[torch.Tensor, ...]:
    series = _series(device)
    return (
        to_image(series, method, backend=backend),
        to_image(series, method, 50, resize="bilinear", std=(1, 2, 3), backend=backend),
    )


@self_check("dominant_period", "cpp", "cuda")
def _periods(device: torch.device, backend: Backend) -> torch.Tensor:
    return dominant_period(_series(device), backend=backend).float()


for _method in METHODS:
    if _method != "wavelet":  # it has no kernel
        self_check(f"to_image ({_method})", "cpp", "cuda")(partial(_images, _method))
