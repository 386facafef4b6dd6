"""`to_image`: checks the call, then hands each batch to a kernel or to its method's definition."""

import math
from collections import defaultdict
from dataclasses import dataclass, fields
from typing import Any, Literal, overload

import torch
from torch import Tensor

from tsrt.errors import InputError, whole_number
from tsrt.ops.backends import Backend
from tsrt.ops.imaging import native
from tsrt.ops.imaging.canvas import Canvas, Method, real_numbers
from tsrt.ops.imaging.gaf import AngularField
from tsrt.ops.imaging.heatmaps import Fold, Heatmap, Variates, keep_variation
from tsrt.ops.imaging.line import Line
from tsrt.ops.imaging.period import spectra_of
from tsrt.ops.imaging.recurrence import Recurrence
from tsrt.ops.imaging.series import (
    as_tensor,
    fill_gaps,
    flatten,
    listed_series,
    mark_gaps,
    may_have_gaps,
    refuse_column,
    widen,
    zscores,
)
from tsrt.ops.imaging.spectrograms import Filterbank, Stft
from tsrt.ops.imaging.wavelet import Wavelet

METHODS: dict[str, Any] = {
    "line": Line,
    "uvh": Fold,
    "mvh": Variates,
    "stft": Stft,
    "wavelet": Wavelet,
    "filterbank": Filterbank,
    "gaf": AngularField,
    "rp": Recurrence,
}
OPTIONS = {name: [field.name for field in fields(method)] for name, method in METHODS.items()}
MAX_SIDE = 2**15
MAX_PIXELS = MAX_SIDE**2  # of one image
MAX_BYTES = 16 * 2**30  # of one call's result

Size = int | tuple[int, int]


@overload
def to_image(x: Any, method: str, size: Size = ..., **options: Any) -> Tensor: ...
@overload
def to_image(x: Any, method: str, size: None, **options: Any) -> Any: ...
def to_image(
    x: Any,
    method: str,
    size: Size | None = 224,
    *,
    resize: Literal["area", "bilinear"] = "area",
    zscore: bool = False,
    rescale: bool = False,
    channels: int | None = None,
    mean: Any = None,
    std: Any = None,
    backend: Backend = "auto",
    **options: Any,
) -> Tensor | list[Tensor]:
    """Draw series [..., time] as float32 images [..., height, width], on the input's device.

    Args:
        x: An array, a tensor, or a list of them with any lengths. NaN is missing.
            "mvh" makes one image of the last two axes, [variates, time], or of a list of series.
        method: "line", "uvh", "mvh", "stft", "wavelet", "filterbank", "gaf" or "rp".
        size: A side, (height, width), or None for the unresized image. A list whose unresized
            images differ in shape gives a list.
        resize: "area" averages an axis that is longer than the image, so that every point counts.
            "bilinear" samples it. Both enlarge bilinearly.
        zscore: First give each series mean 0 and deviation 1.
        rescale: Bring pixels to [0, 1], as a backbone's `mean` and `std` assume.
        channels: 1 or 3 adds a channel axis: [..., channels, height, width].
        mean, std: One number, or one a channel; pixels become (pixel - mean) / std.
        backend: "cpp", "cuda" or "torch" forces that implementation.
        options: The method's own. line: thickness, value_range. uvh: period. stft: window, hop.
            wavelet: scales. filterbank: window, hop, filters, log. gaf: field, value_range.
            rp: percentile, threshold, distances, dimension, delay.
    """
    if resize not in ("area", "bilinear"):
        raise InputError(f"resize must be 'area' or 'bilinear', not {resize!r}.")
    request = _Request(
        _method(method, options),
        _sides(size),
        resize == "area",
        bool(zscore),
        bool(rescale),
        *_standardising(channels, mean, std),
        backend,
    )
    if items := listed_series(x):
        if all(item.shape[-1] == 1 for item in items):
            refuse_column(items[0], "x[0]")
        if method != "mvh" or any(item.ndim > 1 for item in items):
            return request.draw_list(items)
        x = _as_variates(items)
    x = as_tensor(x, "x")
    refuse_column(x, "x")
    return request.draw(x, "x", request.check(x, "x"))


@dataclass
class _Request:
    method: Method
    size: tuple[int, int] | None
    average: bool
    zscore: bool
    rescale: bool
    gain: list[float]
    offset: list[float]
    channel_axis: bool
    backend: Backend

    def check(self, x: Tensor, name: str) -> bool:
        """Refuse what cannot be drawn, and say whether there may be gaps."""
        largest = Method().largest(True) if self.zscore else self.method.largest(self.rescale)
        if self.size:
            self.check_size(math.prod(x.shape[: -self.method.axes]), *self.size)
        return may_have_gaps(x, name, largest)

    def check_size(self, count: int, height: int, width: int) -> None:
        if height * width > MAX_PIXELS:
            raise InputError(
                f"An image of {height:,} x {width:,} is past the limit of {MAX_PIXELS:,} pixels. "
                "Give a size, such as 224."
            )
        if not torch.compiler.is_compiling():  # there it would put a bound on the batch
            self.check_total(count * height * width)

    def check_total(self, pixels: int) -> None:
        if (needed := 4 * len(self.gain) * pixels) > MAX_BYTES:
            raise InputError(
                f"These images would take {needed / 2**30:,.1f} GiB, and one call makes at most "
                f"{MAX_BYTES // 2**30}. Give a smaller size, or fewer series at a time."
            )

    def draw(self, x: Tensor, name: str, gaps: bool) -> Tensor:
        if x.device.type == "mps":  # it has no float64
            return self.draw(x.cpu(), name, gaps).to(x.device)
        method, series = self.method, flatten(x, name, self.method.axes)
        if self.size is None:
            self.check_size(series.shape[0], *method.shape(series))
        canvas = Canvas(*(self.size or method.shape(series)), self.average, self.rescale)
        kernel = method.kernel(series, canvas)
        obstacle = kernel if isinstance(kernel, str) else None
        use_kernel = native.chosen("to_image", self.backend, series, obstacle)

        if not gaps:
            series = widen(series)
        elif method.keeps_gaps:
            series = mark_gaps(series)
        else:
            filler = "auto" if obstacle and self.backend == "auto" else self.backend
            series = fill_gaps(series, native.chosen("to_image", filler, series))
        if self.zscore:
            series = zscores(series)
        elif isinstance(method, Heatmap) and x.dtype == torch.float64 and not self.rescale:
            series = keep_variation(series, name)

        if use_kernel:
            finds_period = isinstance(method, Fold) and method.period is None
            images = native.draw(
                series,
                spectra_of(series) if finds_period else None,
                *kernel,
                [canvas.height, canvas.width],
                self.average,
                self.rescale,
                self.gain,
                self.offset,
            )
        else:
            images = self.standardise(method.define(series, canvas))
        return images.view(*x.shape[: -method.axes], *images.shape[2 - self.channel_axis :])

    def standardise(self, images: Tensor) -> Tensor:
        if (self.gain, self.offset) == ([1.0], [0.0]):
            return images[:, None].contiguous()
        gain, offset = images.new_tensor([self.gain, self.offset])[..., None, None]
        return (images[:, None] * gain + offset).contiguous()

    def draw_list(self, items: list[Tensor]) -> Tensor | list[Tensor]:
        """Items of one shape are drawn together."""
        axes, first = self.method.axes, items[0]
        groups: dict[Any, list[int]] = defaultdict(list)
        for i, item in enumerate(items):
            if (item.shape[:-axes], item.device) != (first.shape[:-axes], first.device):
                raise InputError(
                    f"x[{i}] has shape {tuple(item.shape)} on {item.device}, and x[0] has "
                    f"{tuple(first.shape)} on {first.device}. Only their lengths may differ."
                )
            # Unresized folds differ in shape with their periods.
            alone = self.size is None and isinstance(self.method, Fold)
            groups[i if alone else (item.shape, item.dtype)].append(i)
        gaps = [self.check(item, f"x[{i}]") for i, item in enumerate(items)]
        shapes = [self.size or self.method.shape(flatten(item, "x", axes)) for item in items]
        self.check_total(math.prod(first.shape[:-axes]) * sum(map(math.prod, shapes)))

        def draw(group: list[int]) -> Tensor:
            batch = torch.stack([items[i] for i in group])
            batch = batch[:, None] if batch.ndim == axes else batch  # a lone variate
            return self.draw(batch, "x", any(gaps[i] for i in group))

        if len(groups) == 1:
            return draw(list(range(len(items))))
        if len(set(shapes)) > 1:
            drawn = {i: im for g in groups.values() for i, im in zip(g, draw(g), strict=True)}
            return [drawn[i] for i in range(len(items))]
        channels = [len(self.gain)] * self.channel_axis
        shape = (len(items), *first.shape[:-axes], *channels, *shapes[0])
        images = first.new_empty(shape, dtype=torch.float32)
        for group in groups.values():
            images[group] = draw(group)
        return images


def _as_variates(items: list[Tensor]) -> Tensor:
    if len({(item.shape, item.device) for item in items}) > 1:
        raise InputError(
            "mvh takes a list of series as one image's variates, so they need one length and "
            "device. For an image of each, give each the shape [1, time]."
        )
    return torch.stack(items)


def _method(name: str, options: dict[str, Any]) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    for option in options:
        if option not in OPTIONS[name]:
            known = ", ".join(OPTIONS[name]) or "none"
            raise InputError(f"{name} has no option {option!r}. Its own options: {known}.")
    return METHODS[name](**options)


def _sides(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return whole_number("size", sides[0], 1, MAX_SIDE), whole_number("size", sides[1], 1, MAX_SIDE)


def _standardising(channels: Any, mean: Any, std: Any) -> tuple[list[float], list[float], bool]:
    """Each channel's gain and offset, and whether the result has a channel axis."""
    if channels is None and mean is None and std is None:
        return [1.0], [0.0], False
    means = [0.0] if mean is None else real_numbers("mean", mean)
    deviations = [1.0] if std is None else real_numbers("std", std)
    count = max(len(means), len(deviations))
    count = count if channels is None else whole_number("channels", channels)
    if count not in (1, 3) or len(means) not in (1, count) or len(deviations) not in (1, count):
        raise InputError("An image has 1 or 3 channels; mean and std are one number, or one each.")
    if min(deviations) <= 0:
        raise InputError(f"std must be positive, not {std!r}.")
    gain = [1 / deviations[c % len(deviations)] for c in range(count)]
    offset = [-means[c % len(means)] * gain[c] for c in range(count)]
    return gain, offset, channels is not None or count > 1
