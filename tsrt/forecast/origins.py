"""Where forecasts start. An origin is the index of the first step that is forecast."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.panel import Panel, Series
from tsrt.errors import InputError, warn

Indices = NDArray[np.intp]
DEFAULT_WINDOWS = 20
DEFAULT_SHARE = 0.2  # of a series, which the default windows stay within
MAX_WINDOWS = 10_000_000


@dataclass(frozen=True)
class Origins:
    """Every forecast of a backtest, series after series and earliest first."""

    owners: Indices  # into the panel's series
    steps: Indices

    def __len__(self) -> int:
        return len(self.owners)

    def where(self, mask: NDArray[np.bool_]) -> "Origins":
        return Origins(self.owners[mask], self.steps[mask])

    def by_series(self, panel: Panel) -> Iterator[tuple[Series, Indices]]:
        """Each series that has origins, with them."""
        owners, firsts = np.unique(self.owners, return_index=True)
        for owner, steps in zip(owners, np.split(self.steps, firsts[1:]), strict=True):
            yield panel.series[owner], steps

    def offsets(self, panel: Panel) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each origin as the calendar takes it: its series' anchor, and the steps from there."""
        anchors, lengths = np.array([(s.anchor, len(s)) for s in panel.series])[self.owners].T
        return anchors, self.steps - (lengths - 1)


def place_origins(
    panel: Panel, horizon: int, windows: int | None, step: int, start: Any
) -> Origins:
    """Origins `step` apart: on from the time `start`, or else back from each series' end."""
    start = None if start is None else _as_time(start, panel)
    if start is not None and all(start < series.times(0, 1)[0] for series in panel.series):
        first = min(panel.series, key=lambda series: series.times(0, 1)[0])
        raise InputError(
            f"start is {start}, before the data begins at {time_of(first, 0)}. Give a time in the "
            "data, or use windows to count back from its end."
        )
    placed = [_place(series, horizon, windows, step, start) for series in panel.series]
    counts = [len(origins) for origins in placed]
    if sum(counts) > MAX_WINDOWS:
        raise InputError(
            f"That makes {sum(counts):,} windows, over the limit of {MAX_WINDOWS:,}. "
            "Use fewer windows or a longer step."
        )
    if not any(counts):
        longest = max(panel.series, key=len)
        where = "" if start is None else f" from {start} on"
        raise InputError(
            f"No series has {horizon:,} steps to score{where}, with history before them. The "
            f"longest has {len(longest):,} and ends at {time_of(longest, len(longest) - 1)}. "
            f"Use a shorter horizon{'' if start is None else ' or an earlier start'}."
        )
    wanted = windows or 1
    if short := [s for s, count in zip(panel.series, counts, strict=True) if count < wanted]:
        fewer = f"has room for fewer than {wanted:,} windows" if wanted > 1 else "has no window"
        more = f", like {len(short) - 1:,} more series" if len(short) > 1 else ""
        warn(f"{short[0].name} {fewer} of {horizon:,} steps{more}.")
    steps = np.concatenate([np.arange(r.start, r.stop, r.step) for r in placed])
    return Origins(np.repeat(np.arange(len(placed)), counts), steps)


def time_of(series: Series, step: int) -> str:
    """A step's time, spelled so that `start` takes it."""
    return str(series.times(step, step + 1).astype(str)[0])


def _place(series: Series, horizon: int, windows: int | None, step: int, start: Any) -> range:
    last = len(series) - horizon
    if start is not None:
        first = int(series.times().searchsorted(start)) or step  # an origin needs some history
        return range(first, last + 1, step)[:windows]
    if windows is None:
        room = int(len(series) * DEFAULT_SHARE) - horizon
        windows = min(max(room // step + 1, 1), DEFAULT_WINDOWS)
    return range(last, 0, -step)[:windows][::-1]


def _as_time(start: Any, panel: Panel) -> Any:
    clock = panel.calendar.clock
    try:
        if clock.unit is None:
            number = float(start)
            return int(number) if number == int(number) else number
        if isinstance(start, Real):
            raise ValueError("a number is no date")
        time = pd.to_datetime(start, format="ISO8601").as_unit(clock.unit)
        return (
            time.tz_convert(clock.zone) if time.tz and clock.zone else time.tz_localize(clock.zone)
        )
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        series = panel.series[0]
        example = time_of(series, len(series) * 4 // 5)
        raise InputError(f"start must be a time such as {example}, not {start!r}.") from error
