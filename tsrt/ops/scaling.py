"""Between a series' own units and Chronos-2's, in float64, so that level and size do not matter."""

from functools import lru_cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from tsrt import _fused
from tsrt.ops.backends import Backend, address, choose, self_check

_CONSTANT_SPREAD = 1e-5  # what the model was trained to see when a constant covariate changes
_LARGEST = 1e30
_THREAD_VALUES = 1 << 16  # fewer do not repay waking a thread


class Scaling(NamedTuple):
    """Each row's mean and standard deviation, as [rows, 1]."""

    centre: Tensor
    spread: Tensor
    arcsinh: bool

    @classmethod
    def fit(cls, history: Tensor, arcsinh: bool) -> Self:
        """Measure `history`, [rows, time], where NaN is missing. An empty row gets 0 and 1."""
        # Dividing by the peak keeps the squares in range, and makes a constant row exactly so.
        peak = history.nan_to_num().abs_().amax(-1, keepdim=True)
        peak = torch.where(peak > 0, peak, 1.0)
        count = (history == history).sum(-1, keepdim=True)
        unit = history / peak
        mean = unit.nansum(-1, keepdim=True) / count
        deviation = (unit.sub_(mean).square_().nansum(-1, keepdim=True) / count).sqrt()
        return cls((mean * peak).nan_to_num(0.0), (deviation * peak).nan_to_num(1.0), arcsinh)

    def apply(self, values: Tensor) -> Tensor:
        """[rows, time] to the model's units, as float32."""
        spread = torch.where(self.spread > 0, self.spread, _CONSTANT_SPREAD)
        scaled = (values - self.centre).div_(spread).float().clamp_(-_LARGEST, _LARGEST)
        return scaled.asinh_() if self.arcsinh else scaled

    def invert(self, scaled: Tensor) -> Tensor:
        """[rows, time, quantiles] to the series' units. A constant series stays at its value."""
        if self.arcsinh:
            growth = scaled.double().exp()  # torch vectorises exp on the CPU, and not sinh
            scaled = (growth - growth.reciprocal()).mul_(0.5)
        return torch.addcmul(self.centre[..., None], scaled, self.spread[..., None])


def scale_patches(
    history: Tensor,
    future: Tensor,
    patch: int,
    time_scale: float,
    arcsinh: bool,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor, Scaling]:
    """Rows [rows, time] and [rows, horizon] as slots: history, a separator, and the future.

    Returns the patches, [rows, slots, 3, patch], of times, scaled values, and 1 where a value is
    known; which slots are kept, which is all but the history's empty ones; and the scaling.
    """
    (rows, length), horizon = history.shape, future.shape[1]
    history, future = history.double().contiguous(), future.double().contiguous()
    before, after = -(-length // patch), -(-horizon // patch)
    slots, times = before + 1 + after, _times(before, after, patch, time_scale)
    obstacle = None if len(future) == rows and future.is_cpu else "the future must match the rows"
    if choose("scale_patches", backend, history.device, {"cpp": obstacle}) == "cpp":
        patches = history.new_empty(rows, slots, 3, patch, dtype=torch.float32)
        kept = history.new_empty(rows, slots, dtype=torch.bool)
        scaling = Scaling(history.new_empty(rows, 1), history.new_empty(rows, 1), arcsinh)
        threads = min(torch.get_num_threads(), 1 + rows * length // _THREAD_VALUES)
        _fused.scale_patches(
            [*map(address, (history, future, times, patches, kept, *scaling[:2]))],
            (rows, length, horizon, patch, before, slots),
            *(_CONSTANT_SPREAD, _LARGEST, arcsinh, threads),
        )
        return patches, kept, scaling

    scaling = Scaling.fit(history, arcsinh)
    history = F.pad(history, (-length % patch, patch), value=torch.nan)
    line = F.pad(torch.cat([history, future], 1), (0, -horizon % patch), value=torch.nan)
    values = scaling.apply(line).view(rows, slots, patch)
    known = values == values
    kept = known.any(-1)
    kept[:, before:] = True
    return torch.stack([times.expand_as(values), values.where(known, 0), known], 2), kept, scaling


@lru_cache(maxsize=256)
def _times(before: int, after: int, patch: int, time_scale: float) -> Tensor:
    times = torch.arange(-before * patch, (after + 1) * patch, dtype=torch.float32, device="cpu")
    times[(before + 1) * patch :] -= patch
    return (times / time_scale).view(-1, patch)


@self_check("scale_patches", "cpp")
def _check(device: torch.device, backend: Backend) -> Tensor:
    rows = torch.randn(5, 120, generator=torch.Generator().manual_seed(0)).exp()
    rows[rows < 0.5] = torch.nan
    return scale_patches(rows[:, :100], rows[:, 100:], 16, 8192, True, backend)[0]
