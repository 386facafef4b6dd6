"""The line plot."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tsrt.ops.imaging.axes import constant, take
from tsrt.ops.imaging.canvas import Canvas, Method, fixed_range, nonzero, real_number
from tsrt.ops.imaging.series import extent

BLANK = 1e9  # a slice with no ink runs from BLANK to -BLANK


@dataclass
class Line(Method):
    """A smoothed black line on white, drawn at the image's size. Missing values leave a gap.

    Each half-pixel slice of the canvas holds one run of ink, from the least to the greatest height
    of the line there, so no point is skipped however many share a slice.
    """

    thickness: Any = None
    value_range: Any = None
    keeps_gaps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.thickness is not None:
            self.thickness = real_number("thickness", self.thickness, 0.5, 256)
        self.low, self.high = fixed_range(self.value_range)

    def shape(self, series: Tensor) -> tuple[int, int]:
        return 224, 224

    def kernel(self, series: Tensor, canvas: Canvas) -> tuple[str, list[float]]:
        return "Line", [2 * self._radius(canvas), self.low, self.high]

    def define(self, series: Tensor, canvas: Canvas) -> Tensor:
        radius = self._radius(canvas)
        margin = min(int(2 * radius), canvas.width - 1)
        heights = canvas.height / 2 - (canvas.height - 2 * radius) * self._rise(
            series, 2 * (canvas.width - margin)
        )
        reach = math.ceil(2 * radius) - 1
        caps = np.sqrt(radius**2 - np.arange(-reach, reach + 1, dtype=np.float64) ** 2 / 4)
        nearby = np.arange(2 * canvas.width)[:, None] + np.arange(2 * reach + 1)

        def least(values: Tensor) -> Tensor:
            path = values.masked_fill(values.isnan(), BLANK).amin(-1)
            path = pad(path, (margin + reach, margin + reach), value=BLANK)
            return (take(path, nearby) - constant(caps, path)).amin(-1)[:, None]

        top, bottom = least(heights), -least(-heights)
        rows = torch.arange(canvas.height, dtype=top.dtype, device=top.device)[:, None]
        ink = (torch.minimum(bottom, rows + 1) - torch.maximum(top, rows)).clamp_min(0)
        return 1 - (ink[..., 0::2] + ink[..., 1::2]) / 2

    def _radius(self, canvas: Canvas) -> float:
        side = min(canvas.height, canvas.width)
        return min(self.thickness or min(max(1.0, 3 * side / 224), 256), side) / 2

    def _rise(self, series: Tensor, slices: int) -> Tensor:
        """[count, slices, n] in [-0.5, 0.5]: the line at each slice's edges and points."""
        last = series.shape[-1] - 1
        edges = np.concatenate(
            [np.arange(slices, dtype=np.float64) * (last / slices), np.full(1, 1.0 * last)]
        )
        before = edges.astype(np.int64)
        start, stop = take(series, before), take(series, np.ceil(edges).astype(np.int64))
        crossing = start + constant(edges - before, series) * (stop - start)
        inside = before[:-1, None] + 1 + np.arange(last // slices + 1)
        points = take(
            pad(series, (0, 1), value=math.nan),
            np.where(inside <= before[1:, None], inside, last + 1),
        )
        values = torch.cat([crossing[:, :-1, None], crossing[:, 1:, None], points], -1)

        if self.value_range is None:
            low, high = (end[..., None] for end in extent(series))
        else:
            low, high = series.new_tensor(self.low), series.new_tensor(self.high)
        missing = values.isnan()  # kept out of the division, or the gradient would be NaN
        rise = (values.masked_fill(missing, 0) - (low + (high - low) / 2)) / nonzero(high - low)
        return rise.clamp(-0.5, 0.5).float().masked_fill(missing, math.nan)
