"""Gramian angular fields."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tsrt.errors import InputError
from tsrt.ops.imaging.axes import Axis
from tsrt.ops.imaging.canvas import Canvas, Method, fixed_range, share_of_range


@dataclass
class AngularField(Method):
    """cos(a_i + a_j), or sin(a_i - a_j), where cos(a) is the series scaled to [-1, 1].

    Either is a sum of two outer products, so the factors are resized instead of the field.
    """

    field: str = "summation"
    value_range: Any = None

    def __post_init__(self) -> None:
        if self.field not in ("summation", "difference"):
            raise InputError(f"field must be 'summation' or 'difference', not {self.field!r}.")
        self.low, self.high = fixed_range(self.value_range)

    def shape(self, series: Tensor) -> tuple[int, int]:
        return series.shape[-1], series.shape[-1]

    def kernel(self, series: Tensor, canvas: Canvas) -> tuple[str, list[float]]:
        return "Gaf", [float(self.field == "difference"), self.low, self.high]

    def define(self, series: Tensor, canvas: Canvas) -> Tensor:
        points = canvas.shorten(series)
        if self.value_range is None:
            share = share_of_range(points, (-1,))
        else:
            share = ((points - self.low) / (self.high - self.low)).clamp(0, 1)
        cosine = (2 * share - 1).float()
        sine = 2 * (share * (1 - share)).clamp_min(1e-30).sqrt().float()  # a finite gradient
        down, across = Axis(points.shape[-1], canvas.height), Axis(points.shape[-1], canvas.width)
        first, second = (sine, cosine) if self.field == "difference" else (cosine, sine)
        field = (
            down.resize(first)[:, :, None] * across.resize(cosine)[:, None]
            - down.resize(second)[:, :, None] * across.resize(sine)[:, None]
        )
        return (field + 1) / 2 if canvas.rescale else field
