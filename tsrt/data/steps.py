"""Which step of its series each row is, and what becomes of rows that share one."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.calendars import Calendar, Clock, Even, Ints
from tsrt.data.frequency import CalendarFitter
from tsrt.data.ids import Codes
from tsrt.data.roles import Roles
from tsrt.data.table import Table, counted, listed


@dataclass(frozen=True, slots=True)
class Steps:
    """Rows sorted by series and step, at most one a step."""

    calendar: Calendar
    rows: Codes  # positions in the table
    groups: Codes
    steps: Ints  # counted from the series' first row
    anchors: Ints  # the stamp of each series' last row
    columns: dict[Hashable, NDArray[Any]]

    @property
    def starts(self) -> Codes:
        """Where each series' rows begin, and lastly where they all end."""
        return np.searchsorted(self.groups, np.arange(len(self.anchors) + 1))


def place_rows(roles: Roles) -> Steps:
    table, rule = roles.table, roles.table.options.duplicates
    rows = _order(roles)
    groups = roles.groups[rows]
    follows = groups[1:] == groups[:-1]
    first = np.flatnonzero(np.append(True, ~follows))
    last = np.append(first[1:], len(rows)) - 1
    if roles.times is None:
        if table.options.freq is not None:
            raise table.error(f"there is no time column, so leave {table.option('freq')} out.")
        calendar: Calendar = Even(Clock(), "numbered from 0", 1, 1)
        stamps = np.arange(len(rows)) - first[groups]
    else:
        fitter = CalendarFitter(roles.times.values[rows], follows, table)
        calendar = fitter.fit()
        stamps = fitter.stamps

    units = np.arange(len(rows)) if rule == "renumber" else calendar.units(stamps)
    steps = units - units[first][groups]
    if calendar.stride > 1 and rule != "renumber":
        steps = (steps + calendar.stride // 2) // calendar.stride
    columns = {name: values[rows] for name, values in (roles.targets | roles.covariates).items()}
    placed = Steps(calendar, rows, groups, steps, stamps[last], columns)
    gaps = np.diff(steps)
    if (shared := follows & (gaps == 0)).any():
        placed = _merge(placed, np.append(False, shared), stamps, roles)
    if len(first) > 1 and table.options.freq is None and gaps.max() > 1:
        _check_one_frequency(placed, roles)
    return placed


def series_name(table: Table, ids: list[Hashable], key: tuple[Any, ...]) -> str:
    return (
        ", ".join(f"{name} {value!r}" for name, value in zip(ids, key, strict=True)) or table.source
    )


def _order(roles: Roles) -> Codes:
    keys = roles.groups * (roles.ranks.max() + 1) + roles.ranks
    if np.all(keys[1:] >= keys[:-1]):
        return np.arange(len(keys))
    newest_first = np.mean(np.diff(roles.ranks) < 0) > 0.5
    if newest_first and roles.table.options.duplicates == "renumber":
        return len(keys) - 1 - np.argsort(keys[::-1], kind="stable")
    return np.argsort(keys, kind="stable")


def _merge(placed: Steps, repeat: NDArray[np.bool_], stamps: Ints, roles: Roles) -> Steps:
    """Make one row of those that share a step. `repeat` marks all but the first of each."""
    table, rule = roles.table, roles.table.options.duplicates
    differs = np.zeros(len(repeat), dtype=bool)
    for values in placed.columns.values():
        missing = pd.isna(values)
        differs[1:] |= (values[1:] != values[:-1]) & ~(missing[1:] & missing[:-1])
    clashes = np.flatnonzero(repeat & differs)
    count = counted(int(repeat.sum()), "row")
    if rule is not None:
        table.warn(
            f"merged {count} into others of the same step, by their {rule}.".replace(
                "their last", "keeping the last"
            )
        )
    elif not len(clashes):
        table.warn(f"dropped {count} that repeated another ({table.rows(placed.rows[repeat])}).")
    elif _is_clock_change(placed, clashes, stamps):
        rule = "mean"
        rows = table.rows(placed.rows[clashes])
        table.warn(f"averaged the hour that repeats when the clocks go back ({rows}).")
    else:
        raise _refusal(placed, clashes, stamps, roles)

    runs = np.cumsum(~repeat)
    columns = {}
    for name, values in placed.columns.items():
        grouped = pd.Series(values, dtype=values.dtype).groupby(runs)
        if values.dtype == object or rule in (None, "last"):
            columns[name] = grouped.last().to_numpy(values.dtype, na_value=np.nan)
        else:  # a covariate such as a price does not add up
            summed = rule == "sum" and name in roles.targets
            columns[name] = (grouped.sum(min_count=1) if summed else grouped.mean()).to_numpy()
    kept = ~repeat
    return replace(
        placed,
        rows=placed.rows[kept],
        groups=placed.groups[kept],
        steps=placed.steps[kept],
        columns=columns,
    )


def _is_clock_change(placed: Steps, clashes: Codes, stamps: Ints) -> bool:
    """Whether local times with no zone repeat only in the small hours of an autumn Sunday."""
    clock = placed.calendar.clock
    if clock.unit is None or clock.zone is not None:
        return False
    step = np.diff(placed.calendar.shift(placed.anchors[:1], np.arange(2)))[0]
    times = clock.naive(stamps[clashes])
    autumn = times.month.isin([3, 4, 9, 10, 11]) & (times.weekday == 6) & times.hour.isin([1, 2, 3])
    return bool(step <= clock.day // 24 and autumn.all() and not (np.diff(clashes) == 1).any())


def _refusal(placed: Steps, clashes: Codes, stamps: Ints, roles: Roles) -> ValueError:
    table = roles.table
    times = placed.calendar.clock.times(stamps[clashes[:6]]).astype(str)
    pairs = [
        f"{time} ({table.rows(np.sort(placed.rows[[clash - 1, clash]]))})"
        for time, clash in zip(times, clashes, strict=False)
    ]
    more = f" and {len(clashes) - len(pairs):,} more" if len(clashes) > len(pairs) else ""
    return table.error(
        f"times repeat with different values: {', '.join(pairs)}{more}. If the rows belong to "
        f"different series, name their column with {table.option('ids')}. Otherwise choose "
        f"{table.option('duplicates', 'last')}, mean, sum or renumber (rows are consecutive steps)."
    )


def _check_one_frequency(placed: Steps, roles: Roles) -> None:
    """Refuse a series that is regular, but at a longer step than the others."""
    follows = placed.groups[1:] == placed.groups[:-1]
    gaps = pd.Series(np.diff(placed.steps)[follows]).groupby(placed.groups[1:][follows])
    least, most = gaps.min(), gaps.max()
    slower = least.index[(least > 1) & (most <= 1.2 * least) & (gaps.size() >= 5)]
    if len(slower):
        table, row = roles.table, placed.rows[placed.starts[slower[0]]]
        key = listed([table.frame[name].iloc[row] for name in roles.ids])
        raise table.error(
            f"the series differ in frequency: most are {placed.calendar.name}, but {key} has a row "
            f"every {least[slower[0]]:,} steps. Read them apart, or give {table.option('freq')}."
        )
