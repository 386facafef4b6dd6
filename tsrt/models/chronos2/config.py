from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_QUANTILES = (0.01, *(step / 20 for step in range(1, 20)), 0.99)


@dataclass(frozen=True)
class Config:
    """Chronos-2's sizes. The defaults are those of amazon/chronos-2."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    head_width: int = 64
    hidden: int = 3072
    norm_eps: float = 1e-6
    rope_theta: float = 10_000.0
    patch: int = 16
    context_length: int = 8192
    output_patches: int = 64
    time_scale: int = 8192
    arcsinh: bool = True
    quantiles: tuple[float, ...] = _QUANTILES

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")
        if not self.quantiles or list(self.quantiles) != sorted(set(self.quantiles)):
            raise ValueError("quantiles must rise")

    @property
    def horizon(self) -> int:
        """The most steps that one pass forecasts."""
        return self.output_patches * self.patch

    def tokens(self, lengths: NDArray[np.integer], horizon: int) -> NDArray[np.integer]:
        """The most tokens in rows of these history lengths."""
        return -(-lengths // self.patch) + 1 + -(-horizon // self.patch)
