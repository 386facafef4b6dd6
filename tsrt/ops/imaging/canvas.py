"""What a method draws on, and what every method provides."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from tsrt.errors import InputError
from tsrt.ops.imaging.axes import Axis

FLOAT32_LIMIT = 1e36  # leaves room for sums and differences of values
WORKING_NUMBERS = 2**21  # what a definition holds at once, if one series allows


@dataclass(frozen=True)
class Canvas:
    height: int
    width: int
    average: bool  # average a longer axis; otherwise sample it
    rescale: bool  # bring pixels to [0, 1]

    def axes(self, rows: int, columns: int) -> tuple[Axis, Axis]:
        return Axis(rows, self.height, self.average), Axis(columns, self.width, self.average)

    def enlarge(self, cells: Tensor, down: Axis, across: Axis) -> Tensor:
        """A grid of cells as pixels."""
        if self.rescale:
            cells = share_of_range(cells, (-2, -1))
        return down.blend(across.blend(cells.float()), -2)

    def shorten(self, series: Tensor) -> Tensor:
        """The points that a square method compares with each other."""
        return Axis(series.shape[-1], self.compared(series.shape[-1]), True).cells(series)

    def compared(self, length: int) -> int:
        return min(length, self.height, self.width) if self.average else length


class Method:
    """A way to draw. Subclasses are dataclasses whose fields are the caller's options.

    Series arrive as [count, time] in float64, or in an exported graph in the caller's type.
    """

    axes: ClassVar[int] = 1  # how many trailing axes make one image
    keeps_gaps: ClassVar[bool] = False

    def largest(self, rescale: bool) -> float:
        """The largest magnitude that gives finite pixels."""
        return 1e150

    def shape(self, series: Tensor) -> tuple[int, int]:
        """The unresized image's."""
        raise NotImplementedError

    def define(self, series: Tensor, canvas: Canvas) -> Tensor:
        """The images, float32 [count, height, width], from standard operators."""
        raise NotImplementedError

    def kernel(self, series: Tensor, canvas: Canvas) -> tuple[str, list[float]] | str:
        """The native method's name and settings, or why there is none."""
        raise NotImplementedError


def share_of_range(values: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Values from 0 at their least to 1 at their greatest; 0 where all are equal."""
    low = values.amin(dims, keepdim=True)
    return (values - low) / nonzero(values.amax(dims, keepdim=True) - low)


def nonzero(scale: Tensor) -> Tensor:
    return torch.where(scale > 0, scale, 1.0)


def in_batches(draw: Callable[[Tensor], Tensor], series: Tensor, numbers_each: int) -> Tensor:
    """`draw(series)`, a few series at a time if each needs many working numbers."""
    if torch.compiler.is_compiling():
        return draw(series)
    budget = WORKING_NUMBERS if series.is_cpu else 64 * WORKING_NUMBERS
    parts = [draw(part) for part in series.split(max(1, budget // numbers_each))]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not least <= float(value) <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be {bounds}, not {value}.")
    return float(value)


def real_numbers(name: str, values: Any) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    values = values if isinstance(values, list | tuple | range) else [values]
    return [real_number(name, value) for value in values]


def fixed_range(value_range: Any) -> list[float]:
    """The ends of `value_range`. None gives an empty range, which means each series' own."""
    if value_range is None:
        return [0.0, 0.0]
    ends = real_numbers("value_range", value_range)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"value_range must be (low, high) with low < high, not {value_range!r}.")
    return ends
