"""Regular grids of time: which step a time falls on, and which time a step has.

Times are handled as int64 stamps; a `Clock` turns them back into what the user had.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.errors import InputError

Ints = NDArray[np.int64]
MONDAY = 4  # days from 1970-01-01 to the first Monday


@dataclass(frozen=True, slots=True)
class Clock:
    """What stamps count: `unit`s since 1970, or, with no unit, plain numbers times `scale`."""

    unit: Any = None
    zone: tzinfo | None = None
    wall: bool = False  # stamps are read off the zone's wall clock, not UTC
    scale: int = 1

    @property
    def day(self) -> int:
        return int(np.timedelta64(1, "D") // np.timedelta64(1, self.unit))

    def stamps(self, times: pd.Index) -> Ints:
        if not isinstance(times, pd.DatetimeIndex):
            return np.round(times.to_numpy() * self.scale).astype(np.int64)
        if times.tz is not None:
            times = times.tz_convert(self.zone if self.wall else None).tz_localize(None)
        elif self.zone is not None and not self.wall:
            times = self._localize(times).tz_convert(None)
        return times.as_unit(self.unit).to_numpy().view(np.int64)

    def times(self, stamps: Ints) -> pd.Index:
        if self.unit is None:
            return pd.Index(stamps if self.scale == 1 else stamps / self.scale)
        times = self.naive(stamps)
        if self.zone is None:
            return times
        return (
            self._localize(times) if self.wall else times.tz_localize("UTC").tz_convert(self.zone)
        )

    def naive(self, stamps: Ints) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(stamps.view(f"M8[{self.unit}]"))

    def _localize(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        summer = np.ones(len(times), dtype=bool)
        return times.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")


@dataclass(frozen=True, slots=True)
class Calendar(ABC):
    """A grid whose steps are `stride` units apart. Each series lies on it at its own phase."""

    clock: Clock
    name: str  # as notes say it: "weekly", "every 15 minutes"
    season: int  # steps in the usual season: 24 for hours, 7 for days, 1 if there is none
    stride: int

    @abstractmethod
    def units(self, stamps: Ints) -> Ints:
        """The number of the unit (tick, day, month...) that each stamp falls in."""

    @abstractmethod
    def _moved(self, anchors: Ints, units: Ints) -> Ints:
        """The stamps `units` after `anchors`, broadcast."""

    def shift(self, anchors: Ints, steps: Ints) -> Ints:
        return self._moved(anchors, steps * self.stride)

    def times(self, anchors: Ints, steps: Ints) -> pd.Index:
        """The times `steps` after `anchors`, broadcast and flattened."""
        if self.clock.unit is not None and np.size(steps):
            self._check_reach(int(np.max(anchors)), int(np.max(steps)))
        return self.clock.times(self.shift(anchors, steps).ravel())

    def _check_reach(self, anchor: int, steps: int) -> None:
        year = 2262 if self.clock.unit == "ns" else 10_000
        limit = int(np.datetime64(f"{year}-01-01", self.clock.unit).astype(np.int64))
        near, far = self.shift(np.array([anchor]), np.array([0, 120])).tolist()
        if anchor + (far - near) / 120 * steps > limit:
            raise InputError(
                f"{steps:,} steps ({self.name}) would pass the year {year - 1}. Ask for fewer."
            )


@dataclass(frozen=True, slots=True)
class Even(Calendar):
    """Steps of one length. With a `tick` of a day, the time of day may wander."""

    tick: int = 1

    def units(self, stamps: Ints) -> Ints:
        return stamps if self.tick == 1 else stamps // self.tick

    def _moved(self, anchors: Ints, units: Ints) -> Ints:
        return anchors + units * self.tick


@dataclass(frozen=True, slots=True)
class Slots(Calendar):
    """The same slots every week: business days, or opening hours."""

    tick: int
    slots: Ints  # ticks since Monday began, ascending

    def units(self, stamps: Ints) -> Ints:
        week, within = np.divmod(stamps - MONDAY * self.clock.day, 7 * self.clock.day)
        slot = np.searchsorted(self.slots, within // self.tick, side="right") - 1
        return week * len(self.slots) + slot

    def _moved(self, anchors: Ints, units: Ints) -> Ints:
        week, slot = np.divmod(self.units(anchors) + units, len(self.slots))
        start = (week * 7 + MONDAY) * self.clock.day
        return start + self.slots[slot] * self.tick + anchors % self.tick


@dataclass(frozen=True, slots=True)
class Months(Calendar):
    """One day of each month, or the last where the month is shorter."""

    day: int | None = None  # None: each series keeps its own

    def units(self, stamps: Ints) -> Ints:
        return stamps.view(f"M8[{self.clock.unit}]").astype("M8[M]").view(np.int64)

    def _moved(self, anchors: Ints, units: Ints) -> Ints:
        month = self.units(anchors)
        date, time_of_day = np.divmod(anchors, self.clock.day)
        day = self.day or date - first_day(month) + 1
        dates = np.minimum(first_day(month + units) + day, first_day(month + units + 1)) - 1
        return dates * self.clock.day + time_of_day


@dataclass(frozen=True, slots=True)
class Offsets(Calendar):
    """Any other rule that pandas knows: last business days, first Fridays, half months."""

    rule: pd.offsets.BaseOffset
    origin: int  # a stamp no later than any in the data

    def units(self, stamps: Ints) -> Ints:
        grid = self._grid(self.origin, int(stamps.max()))
        return np.searchsorted(grid[:-1] + np.diff(grid) // 2, self._dates(stamps))

    def _moved(self, anchors: Ints, units: Ints) -> Ints:
        before, after = 1 - min(int(units.min()), 0), 1 + max(int(units.max()), 0)
        grid = self._grid(self.origin, int(anchors.max()), before, after)
        return grid[self.units(anchors) + units + before - 1] + anchors - self._dates(anchors)

    def _dates(self, stamps: Any) -> Any:
        hourly = isinstance(self.rule, pd.offsets.BusinessHour)
        return stamps if hourly else stamps - stamps % self.clock.day

    def _grid(self, first: int, last: int, before: int = 1, after: int = 1) -> Ints:
        start, end = self.clock.naive(self._dates(np.array([first, last])))
        grid = pd.date_range(start - before * self.rule, end + after * self.rule, freq=self.rule)
        return grid.as_unit(self.clock.unit).to_numpy().view(np.int64)


def first_day(months: Ints) -> Ints:
    """Days from 1970 to the start of each month since 1970."""
    return months.view("M8[M]").astype("M8[D]").view(np.int64)
