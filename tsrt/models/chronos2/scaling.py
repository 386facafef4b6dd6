"""Between a series' own units and the model's, in float64, so that level and size do not matter."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

_CONSTANT_SPREAD = 1e-5  # what the model was trained to see when a constant covariate changes
_LARGEST = 1e30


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
