"""From a model's own quantile levels to the ones asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tsrt.data.tasks import Floats
from tsrt.errors import InputError

MAX_LEVELS = 1_000
_SLACK = 1e-7  # 0.99 as a float32 is a little over 0.99


class QuantilePicker:
    """Picks `levels` from quantiles at the model's `own` levels, linearly between those."""

    def __init__(self, levels: Any, own: Sequence[float]) -> None:
        try:
            wanted = np.asarray(levels, dtype=np.float64)
        except (TypeError, ValueError):
            wanted = np.empty(0)
        if wanted.ndim != 1 or not 0 < len(wanted) <= MAX_LEVELS:
            raise InputError(
                f"quantile_levels must be a list of 1 to {MAX_LEVELS:,} numbers, "
                "such as [0.1, 0.5, 0.9]."
            )
        for level in wanted.tolist():
            if not own[0] - _SLACK <= level <= own[-1] + _SLACK:
                raise InputError(
                    f"Quantile level {level:g} is outside this model's range, "
                    f"{own[0]:g} to {own[-1]:g}. Choose levels within it."
                )
        place = np.interp(wanted, own, np.arange(len(own)))
        self.below, self.above = np.floor(place).astype(int), np.ceil(place).astype(int)
        self.share = place - self.below

    def __len__(self) -> int:
        return len(self.share)

    def __call__(self, quantiles: Floats) -> Floats:
        low = quantiles[..., self.below]
        return low + self.share * (quantiles[..., self.above] - low)
