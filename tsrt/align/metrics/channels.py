"""A series of named channels, checked once, and what its pairs of channels share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tsrt.align.metrics.profile import Profile, first_highest
from tsrt.data.nesting import is_sequence
from tsrt.data.tasks import Floats, as_floats, refuse_column
from tsrt.data.wording import listed
from tsrt.errors import InputError

MAX_CHANNELS = 4096
MAX_LENGTH = 20_000_000
MAX_VALUES = 250_000_000


@dataclass(frozen=True, eq=False)
class Channels:
    """`values` is float64 [channels, time], with NaN as missing. Build one with `as_channels`."""

    values: Floats
    names: tuple[str, ...]

    @cached_property
    def profiles(self) -> list[Profile]:
        return [Profile(channel) for channel in self.values]

    def subject(self, channels: tuple[int, ...]) -> "Profile | Pair | Channels":
        """What the metrics of one channel, of two or of all are computed from."""
        if len(channels) != 2:
            return self.profiles[channels[0]] if channels else self
        if (pair := self._last_pair.get(channels)) is None:
            pair = Pair(*(self.profiles[index] for index in channels))
            self._last_pair.clear()
            self._last_pair[channels] = pair
        return pair

    @cached_property
    def _last_pair(self) -> "dict[tuple[int, ...], Pair]":
        return {}

    @cached_property
    def correlations(self) -> Floats:
        """Pearson's, for each pair of channels over the steps that both have."""
        z = np.nan_to_num([profile.in_place(profile.z) for profile in self.profiles])
        products = z @ z.T
        if all(profile.complete for profile in self.profiles):
            spreads = products.diagonal()[:, None]
        else:
            seen = np.array([profile.seen for profile in self.profiles], dtype=np.float64)
            counts, sums, squares = seen @ seen.T, z @ seen.T, (z * z) @ seen.T
            products -= sums * sums.T / counts
            spreads = squares - sums * sums / counts
            spreads[spreads <= 1e-12 * squares] = np.nan  # constant where the two overlap
        return np.clip(products / np.sqrt(spreads * spreads.T), -1, 1)


class Pair:
    """Two channels. `a` and `b` hold only the steps that both have."""

    def __init__(self, first: Profile, second: Profile) -> None:
        self.first, self.second, self.length = first, second, first.length
        self.a, self.b = first, second
        if not np.array_equal(first.seen, second.seen):
            both = first.seen & second.seen
            self.a, self.b = (Profile(np.where(both, x.values, np.nan)) for x in (first, second))

    @cached_property
    def strongest_lag(self) -> tuple[float, float]:
        """The steps by which the first leads, and the cross-correlation there."""
        if not (self.a.varies and self.b.varies):
            return np.nan, np.nan
        sums = np.fft.irfft(self.first.transform.conj() * self.second.transform)
        reach = np.arange(self.length // 4 + 1)
        lags = np.stack([reach, -reach], axis=1).ravel()  # a tie goes to the shorter
        correlations = sums[lags] / np.sqrt(self.first.count * self.second.count)
        best = first_highest(np.abs(correlations))
        return lags[best], np.clip(correlations[best], -1, 1)


def as_channels(series: Any, names: Sequence[Any] | None = None) -> Channels:
    """Check a series: [time], [channels, time], a dict of channels, or a pandas Series or frame.

    Channels of unequal lengths are aligned at their ends.
    """
    if isinstance(series, Channels) and names is None:
        return series
    rows, own_names = _rows(series)
    length = max(map(len, rows), default=0)
    if length == 0:
        raise InputError("The series is empty. Give it at least one value.")
    if own_names is None:
        refuse_column(len(rows), length, "series")
    if len(rows) > MAX_CHANNELS:
        raise InputError(
            f"The series has {len(rows):,} channels of length {length:,}. Time is the last axis, "
            f"and the limit is {MAX_CHANNELS:,} channels: transpose it, or give fewer."
        )
    if length > MAX_LENGTH or length * len(rows) > MAX_VALUES:
        raise InputError(
            f"The series is over the limit of {MAX_LENGTH:,} steps or {MAX_VALUES:,} values. "
            "Cut it into several."
        )
    labels = _labels(own_names if names is None else names, len(rows))
    values = np.full((len(rows), length), np.nan)
    for target, row, label in zip(values, rows, labels, strict=True):
        name = "The series" if len(rows) == 1 else f"The series' {label!r}"
        if (numbers := as_floats(row, name)).ndim != 1:
            raise InputError("A series is [time] or [channels, time], with no third axis.")
        target[length - len(numbers) :] = numbers
    if np.isnan(values).all():
        raise InputError("The series has only missing values. Give it at least one number.")
    return Channels(values, labels)


def _rows(series: Any) -> tuple[Any, Sequence[Any] | None]:
    if isinstance(series, Channels):
        return series.values, series.names
    if hasattr(series, "columns"):
        return _read_frame(series)
    names = None
    if isinstance(series, Mapping):
        rows, names = list(series.values()), list(series)
    elif not is_sequence(series):
        raise InputError(f"A series is a list or an array of numbers, not {series!r:.60}.")
    elif len(series) and is_sequence(next(iter(series[:1] if hasattr(series, "ndim") else series))):
        rows = series
    else:
        rows, name = [series], getattr(series, "name", None)
        names = None if name is None else [name]
    if len(rows) <= MAX_CHANNELS and not all(map(is_sequence, rows)):
        raise InputError("Each of a series' channels must be a list or an array of numbers.")
    return rows, names


def _read_frame(frame: Any) -> tuple[Floats, Sequence[Any]]:
    """As the commands read a file. Arrays need none of the reader's libraries."""
    from tsrt.data.reader import read_panel

    try:
        panel = read_panel(frame, keep="rows")
    except InputError as error:
        raise InputError(
            f"{error} This call takes no options for reading: to use columns as they stand, "
            "pass a dict of them."
        ) from error
    if len(panel.series) > 1:
        ids = list(panel.ids)
        mend = f"each part of df.groupby({ids})" if set(ids) <= set(frame.columns) else "each"
        raise InputError(
            f"The data frame holds {len(panel.series):,} series, by {listed(ids)}. Pass {mend} "
            "alone, or to use columns as they stand, a dict of them."
        )
    return panel.series[0].values, panel.series[0].targets


def _labels(names: Sequence[Any] | None, count: int) -> tuple[str, ...]:
    if names is None:
        names = range(count)
    if isinstance(names, str) or len(names) != count:
        raise InputError(f"names must list one name for each of the {count:,} channels.")
    labels = tuple(
        f"channel {name}" if isinstance(name, int | np.integer) else str(name) for name in names
    )
    if not all(label.strip() for label in labels):
        raise InputError("A channel's name is blank. Give each channel a name.")
    [(commonest, uses)] = Counter(labels).most_common(1)
    if uses > 1:
        raise InputError(f"{uses} channels are named {commonest!r}. Give each its own name.")
    return labels
