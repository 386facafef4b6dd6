"""From cases to their images, with what the training cases fixed: scales, a period, components."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tsrt.data.tasks import Floats
from tsrt.errors import InputError
from tsrt.ops import imaging
from tsrt.ops.imaging.axes import Axis, constant
from tsrt.ops.imaging.series import fill_gaps

METHODS = (*imaging.METHODS, "area", "scalogram")
OUTLIERS = 0.002  # the share of training values past each end of the shared scale
SAMPLED_VALUES = 2**23  # what scales and components are fitted on
SAMPLED_CASES = 256  # and the period
MAX_MIXED_CHANNELS = 8192
MAX_SIDE = 448
SCALES, SCALOGRAM_STEPS = 28, 2048
_ZSCORED = ("uvh", "stft", "wavelet", "scalogram", "filterbank")
_FAR = 1e30  # in training ranges: float32 pixels hold no more

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Drawing:
    """Each method draws each channel, but for "mvh", which draws them all in one image.

    A case of any length fills the image's width.
    """

    methods: tuple[str, ...]
    size: tuple[int, int]
    length: int  # of the longest training case
    period: int  # uvh's
    centres: Floats  # [channels]
    spreads: Floats  # [channels]: with `centres`, brings the training values to [-1, 1]
    components: Floats | None = None  # [drawn channels, channels + 1]: weights, then an offset
    names: Sequence[str] | None = None  # the channels', if they were a table's columns

    @classmethod
    def fit(
        cls,
        cases: Sequence[Floats],
        methods: Sequence[str] = ("line",),
        size: tuple[int, int] = (224, 224),
        max_channels: int | None = None,
    ) -> Self:
        """Past `max_channels`, that many principal components are drawn in the channels' place."""
        methods, values = check_methods(methods), _sample(cases)
        centres, spreads = _scales(values)
        components = None
        if max_channels and len(values) > max_channels and methods != ("mvh",):
            scaled = (values - centres[:, None]) / spreads[:, None]
            components = _components(np.nan_to_num(scaled), max_channels)
        period = _common_period(cases) if "uvh" in methods else 1
        length = max(case.shape[1] for case in cases)
        return cls(methods, size, length, period, centres, spreads, components)

    @property
    def channels(self) -> int:
        return len(self.centres)

    @property
    def images(self) -> list[int]:
        """How many images of a case each method makes."""
        drawn = self.channels if self.components is None else len(self.components)
        return [1 if method == "mvh" else drawn for method in self.methods]

    @property
    def views(self) -> int:
        return sum(self.images)

    def draw(self, cases: Sequence[Floats], device: torch.device | str = "cpu") -> Tensor:
        """Images [cases, views, height, width], from 0 to 1."""

        def of_one_length(members: list[int]) -> Tensor:
            series = self.scale(torch.from_numpy(np.stack([cases[i] for i in members])))
            return self.paint(series.to(device), gaps=bool(series.isnan().any()))

        if len(groups := by_length(cases)) == 1:
            return of_one_length(groups[0])
        images = torch.empty(len(cases), self.views, *self.size, device=device)
        for members in groups:
            images[members] = of_one_length(members)
        return images

    def for_float32(self) -> Self:
        """This drawing, or if float32 cannot hold its series, one that takes them scaled."""
        holds = (np.abs(self.centres) < 2**10 * self.spreads) & (abs(np.log10(self.spreads)) < 30)
        if holds.all():
            return self
        return replace(self, centres=np.zeros(self.channels), spreads=np.ones(self.channels))

    def scale(self, series: Tensor) -> Tensor:
        centres, spreads = (constant(x[:, None], series) for x in (self.centres, self.spreads))
        return ((series - centres) / spreads).clamp(-_FAR, _FAR)

    def paint(self, series: Tensor, gaps: bool) -> Tensor:
        """The images of scaled series [cases, channels, time]."""
        drawn = series = fill_gaps(series, kernel=False) if gaps else series
        if self.components is not None:
            components = constant(self.components, series)
            drawn = components[:, :-1] @ series + components[:, -1:]
        if series.shape[-1] == 1:  # a single step is drawn as a level
            series, drawn = series.repeat(1, 1, 2), drawn.repeat(1, 1, 2)
        views = [self._view(m, series if m == "mvh" else drawn) for m in self.methods]
        return views[0] if len(views) == 1 else torch.cat(views, 1)

    def _view(self, method: str, series: Tensor) -> Tensor:
        options: dict[str, Any] = {"zscore": method in _ZSCORED, "rescale": True}
        if method in ("line", "area"):
            options["thickness"] = max(2.0, 3 * min(self.size) / 224)
        if method == "area":
            line = imaging.to_image(series, "line", self.size, value_range=(-1.04, 1.04), **options)
            return (line + _darkest_above(line)) / 2
        if method == "scalogram":  # at one length, so that a row is the same share of any case
            steps = min(self.length, SCALOGRAM_STEPS)
            series = Axis(series.shape[-1], steps, average=True).resize(series)
            widest = max(steps / 4, 4)
            method = "wavelet"
            options["scales"] = [widest ** (row / (SCALES - 1)) for row in range(SCALES)]
        if method == "uvh":
            options["period"] = self.period
        images = imaging.to_image(series, method, self.size, **options)
        return images[:, None] if method == "mvh" else images


def by_length(cases: Sequence[Floats]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[case.shape[1]].append(index)
    return list(groups.values())


def check_methods(methods: Any) -> tuple[str, ...]:
    names = tuple(methods) if isinstance(methods, list | tuple) else (methods,)
    for name in names or [methods]:
        if not isinstance(name, str) or name not in METHODS:
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return tuple(dict.fromkeys(names))


def _darkest_above(images: Tensor) -> Tensor:
    """A running minimum down each column, by doubling: ONNX has no cumulative minimum."""
    step = 1
    while step < images.shape[-2]:
        below = torch.minimum(images[..., step:, :], images[..., :-step, :])
        images, step = torch.cat([images[..., :step, :], below], -2), 2 * step
    return images


def _sample(cases: Sequence[Floats]) -> Floats:
    """[channels, steps]: all the cases' steps, or as many random ones as memory allows."""
    share = SAMPLED_VALUES / sum(case.size for case in cases)
    if share >= 1:
        return np.concatenate(cases, 1)
    random = np.random.default_rng(0).random
    return np.concatenate([case[:, random(case.shape[1]) < share] for case in cases], 1)


def _scales(values: Floats) -> tuple[Floats, Floats]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a blank channel
        ends = np.nan_to_num(np.nanquantile(values, [0, OUTLIERS, 1 - OUTLIERS, 1], axis=1))
    # Where rare spikes are all that a channel has, they are no outliers.
    low, high = np.where(ends[2] > ends[1], ends[1:3], ends[::3])
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)


def _components(scaled: Floats, count: int) -> Floats:
    if len(scaled) > MAX_MIXED_CHANNELS:
        raise InputError(
            f"A case has {len(scaled):,} channels, and the limit is {MAX_MIXED_CHANNELS:,}. "
            "Time is the last axis: if these are steps, transpose each case."
        )
    variances, vectors = np.linalg.eigh(np.cov(scaled.clip(-2, 2), bias=True))
    count = int(np.clip((variances > 1e-10 * variances[-1]).sum(), 1, count))
    logger.info(
        f"Drawing the {len(scaled):,} channels' first {count} principal components, which hold "
        f"{variances[-count:].sum() / (variances.sum() or 1):.0%} of their variance."
    )
    weights = vectors[:, ::-1][:, :count].T
    weights = weights * np.sign(weights[range(count), np.abs(weights).argmax(1)])[:, None]
    centres, spreads = _scales(weights @ scaled)
    return np.column_stack([weights, -centres]) / spreads[:, None]


def _common_period(cases: Sequence[Floats]) -> int:
    """One period for all, so that a pixel means the same step in every case."""
    some = cases[:: -(-len(cases) // SAMPLED_CASES)]
    rows = [case[(case == case).any(1)] for case in some if case.shape[1] > 1]
    periods = np.concatenate([[1], *(imaging.dominant_period(row).numpy() for row in rows)])
    periods = periods[periods > 1]
    # With no cycle, a square fold.
    return int(np.bincount(periods).argmax() if len(periods) else cases[0].shape[1] ** 0.5)
