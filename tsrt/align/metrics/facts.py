"""Metrics applied to a series' channels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from tsrt.align.metrics.catalog import METRICS, select_metrics
from tsrt.align.metrics.channels import Channels, as_channels
from tsrt.align.metrics.definition import MAX_DIGITS, SIGMA, Measure, Metric, level_decimals
from tsrt.align.metrics.profile import Profile
from tsrt.errors import InputError, warn

MAX_PAIRED_CHANNELS = 100
NEEDS_CHANNELS = "Those metrics need two or more channels. Choose others, or give more channels."
_SIZES = ("length", "missing")  # all that a channel with no value has


@dataclass(frozen=True)
class Fact:
    """One metric of one channel, of an ordered pair, or (with no `channels`) of them all."""

    series: Channels
    metric: Metric
    channels: tuple[int, ...] = ()

    @cached_property
    def exact(self) -> float:
        """NaN where it is undefined. A metric that picks a channel gives its place in `options`."""
        return self._measure(self.metric.compute)

    @cached_property
    def tolerance(self) -> float:
        """The Gaussian kernel's sigma, in the metric's own units."""
        scale = self.metric.scale
        return SIGMA[self.metric.kind] * scale.share * self._measure(scale.unit)

    @property
    def value(self) -> float | str | None:
        """`exact` as users get it: a channel by its name, or None if none is picked."""
        if not self.metric.picks_channel:
            return self.exact
        return None if math.isnan(self.exact) else self.options[int(self.exact)]

    @property
    def options(self) -> tuple[str, ...]:
        """The names of the channels that it is about."""
        return tuple(self.series.names[index] for index in self.channels) or self.series.names

    @property
    def topic(self) -> tuple[str, frozenset[int]]:
        """The same for a pair in either order."""
        return self.metric.key, frozenset(self.channels)

    @property
    def decimals(self) -> int:
        fixed = self.metric.scale.decimals
        return level_decimals(self._measure(self.metric.scale.unit)) if fixed is None else fixed

    @property
    def digits(self) -> int:
        """The most that an answer can need before the point."""
        bound = self._measure(self.metric.scale.bound)
        return len(f"{bound:.0f}") if bound < 10.0 ** (MAX_DIGITS - 1) else MAX_DIGITS

    @np.errstate(all="ignore")  # what is undefined comes out as NaN
    def _measure(self, measure: Measure) -> float:
        subject = self.series.subject(self.channels)
        if isinstance(subject, Profile) and not subject.count and self.metric.key not in _SIZES:
            return math.nan
        return float(measure(subject))


def facts_of(series: Channels, keys: Iterable[str]) -> Iterator[Fact]:
    """Each channel's facts, then each pair's, then the whole series'."""
    count = len(series.names)
    metrics = [METRICS[key] for key in keys]
    places: dict[str, Iterable[tuple[int, ...]]] = {
        "univariate": combinations(range(count), 1),
        "bivariate": combinations(range(count), 2),
        "multivariate": [()] * (count > 1),
    }
    if count > MAX_PAIRED_CHANNELS and any(metric.kind == "bivariate" for metric in metrics):
        warn(
            f"Left out the pairs of {count:,} channels. Give up to {MAX_PAIRED_CHANNELS} for them."
        )
        del places["bivariate"]
    for kind, groups in places.items():
        chosen = [metric for metric in metrics if metric.kind == kind]
        for channels in groups if chosen else ():
            yield from (Fact(series, metric, channels) for metric in chosen)


def describe(
    series: Any, metrics: str | Iterable[str] = "all", *, names: Sequence[Any] | None = None
) -> dict[str, Any]:
    """The exact metrics of a series, by key. One that is undefined is NaN.

    `series` is [time], [channels, time], a dict of channels, or a pandas Series or frame. With
    several channels, a univariate metric is a dict by name and a bivariate one by pair of names.
    """
    keys, channels = select_metrics(metrics), as_channels(series, names)
    found: dict[str, Any] = {}
    for fact in facts_of(channels, keys):
        if len(channels.names) == 1 or not fact.channels:
            found[fact.metric.key] = fact.value
        else:
            place = fact.options if len(fact.channels) == 2 else fact.options[0]
            found.setdefault(fact.metric.key, {})[place] = fact.value
    if not found and len(channels.names) == 1:
        raise InputError(NEEDS_CHANNELS)
    return found
