"""Which step of its series each row is, and what becomes of rows that share one."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.calendars import Calendar, Clock, Even, Ints
from tsrt.data.dates import Times
from tsrt.data.frequency import CalendarFitter, Neighbours
from tsrt.data.ids import row_keys
from tsrt.data.parallel import gather, in_blocks
from tsrt.data.roles import Roles
from tsrt.data.table import Codes
from tsrt.data.wording import counted, listed


@dataclass(frozen=True, slots=True)
class Steps:
    """Rows sorted by series and step, at most one a step."""

    calendar: Calendar
    rows: Codes | None  # positions in the table; None if it was in this order already
    starts: Codes  # where each series' rows begin, and lastly where they all end
    steps: Ints | None  # counted from each series' first row; None if no step lacks a row
    anchors: Ints  # the stamp of each series' last row
    columns: dict[Hashable, NDArray[Any]]

    def positions(self, rows: Any) -> Codes:
        return np.asarray(rows) if self.rows is None else self.rows[rows]


def place_rows(roles: Roles) -> Steps:
    table, times = roles.table, roles.times
    if times is None:
        if table.options.freq is not None:
            raise table.error(f"there is no time column, so leave {table.option('freq')} out.")
        times = Times.of(pd.Index(pd.Series(roles.groups).groupby(roles.groups).cumcount()))
    width = len(times.distinct) + 1
    rows, keys = _sort(row_keys(roles.groups, times), roles)
    # A run is a stretch of one series over consecutive distinct times; most series are one run.
    runs = np.append(0, np.flatnonzero(np.diff(keys) != 1) + 1)
    owners, first = np.divmod(keys[runs], width)
    last = keys[np.append(runs[1:], len(keys)) - 1] % width
    continues = owners[1:] == owners[:-1]
    neighbours = _neighbours(first, last, continues, len(times.distinct))
    starts = np.append(runs[np.append(True, ~continues)], len(keys))

    fitter = CalendarFitter(times.distinct, neighbours, table)
    calendar = fitter.fit() if roles.times else Even(Clock(), "numbered from 0", 1, 1)
    columns = roles.targets | roles.covariates
    if table.options.freq is None:
        _check_last_time(times, roles)
    elif table.options.duplicates == "sum":
        columns |= _without_partial_bins(calendar, fitter, times, roles)
    columns = {
        name: values if rows is None else gather(values, rows) for name, values in columns.items()
    }
    placed = Steps(
        calendar, rows, starts, None, fitter.stamps[keys[starts[1:] - 1] % width], columns
    )
    units = calendar.units(fitter.stamps)
    if table.options.duplicates == "renumber" or np.all(neighbours.gaps(units) == calendar.stride):
        return placed

    ranks = times.ranks if rows is None else gather(times.ranks, rows)
    steps = gather(units, ranks)
    steps -= np.repeat(steps[starts[:-1]] - calendar.stride // 2, np.diff(starts))
    steps //= calendar.stride
    placed = replace(placed, steps=steps)
    repeat = np.append(False, steps[1:] == steps[:-1])
    repeat[starts[:-1]] = False
    if repeat.any():
        placed = _merge(placed, repeat, fitter.stamps[ranks], roles)
    if len(starts) > 2 and table.options.freq is None:
        _check_one_frequency(placed, roles)
    return placed


def _sort(keys: Codes, roles: Roles) -> tuple[Codes | None, Codes]:
    """The rows in order of their keys, with ties in the order of time, and the sorted keys."""
    if np.all(keys[1:] >= keys[:-1]):
        return None, keys
    if (size := int(keys.max()) + 1) <= 4 * len(keys):
        # With a slot for each key, placing the rows is several times faster than sorting them.
        slots = np.full(size, -1, dtype=keys.dtype)
        in_blocks(lambda at: slots.put(keys[at], np.arange(at.start, at.stop)), len(keys))
        if np.count_nonzero(taken := slots >= 0) == len(keys):
            return slots[taken], np.arange(size, dtype=keys.dtype)[taken]
    if roles.table.options.duplicates == "renumber" and np.mean(np.diff(keys) < 0) > 0.5:
        rows = len(keys) - 1 - np.argsort(keys[::-1], kind="stable")  # the newest row is first
    else:
        rows = np.argsort(keys, kind="stable")
    return rows, keys[rows]


def _neighbours(first: Codes, last: Codes, continues: NDArray[np.bool_], count: int) -> Neighbours:
    """The pairs within runs from rank `first` to `last`, and those between a series' runs."""
    within = np.cumsum(np.bincount(first, minlength=count) - np.bincount(last, minlength=count))
    before = np.flatnonzero(within)
    return Neighbours(
        np.append(before, last[:-1][continues]),
        np.append(before + 1, first[1:][continues]),
        np.append(within[before], np.ones(np.count_nonzero(continues), dtype=np.int64)),
    )


def _check_last_time(times: Times, roles: Roles) -> None:
    """One mistyped year would put the forecast there, with nothing but a gap to go on."""
    if len(times.distinct) < 20 or roles.table.options.duplicates == "renumber":
        return
    first, before, last = times.distinct[[0, -2, -1]]
    if last - before > before - first:
        table = roles.table
        raise table.error(
            f"{last} lies far past the other times, which end at {before}. Correct it, or keep it "
            f"by giving {table.option('freq')}.",
            int(np.argmax(times.ranks)),
            times.columns[0],
        )


def _without_partial_bins(
    calendar: Calendar, fitter: CalendarFitter, times: Times, roles: Roles
) -> dict[Hashable, NDArray[Any]]:
    """The targets, missing in a first or last bin that the table covers less than the others.

    The sum of three days of a month would look like a collapse.
    """
    bins, stamps = fitter.stamps, calendar.clock.stamps(times.distinct)
    spans = pd.Series(stamps).groupby(bins).agg(["min", "max"])
    if len(spans) < 3 or len(spans) == len(stamps):
        return {}
    labels = spans.index.to_numpy()
    if fitter.by_last_day:
        starts, stops = calendar.shift(labels, np.array([[-1], [0]])) + calendar.clock.day
    else:
        starts, stops = labels, calendar.shift(labels, np.ones_like(labels))
    partial = []
    for end, idle in (0, spans["min"].to_numpy() - starts), (-1, stops - spans["max"].to_numpy()):
        usual = np.quantile(idle[1:-1], 0.95, method="higher")
        if idle[end] > usual + (stops[end] - starts[end]) / 50:
            partial.append(labels[end])
    if not partial:
        return {}
    names = listed(calendar.clock.times(np.array(partial)).astype(str), spell=str)
    roles.table.warn(f"left out the sums for {names}, which the rows cover only in part.")
    dropped = np.isin(bins, partial)[times.ranks]
    return {name: np.where(dropped, np.nan, values) for name, values in roles.targets.items()}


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
        kept = "the last value" if rule == "last" else f"the {rule}"
        table.warn(f"merged {count} into others of the same step, keeping {kept}.")
    elif not len(clashes):
        rows = table.rows(placed.positions(np.flatnonzero(repeat)))
        table.warn(f"dropped {count} that repeated another ({rows}).")
    elif _is_clock_change(placed, clashes, stamps):
        rule = "mean"
        rows = table.rows(placed.positions(clashes))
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
    first = np.flatnonzero(~repeat)
    steps = None if placed.steps is None else placed.steps[first]
    starts = np.searchsorted(first, placed.starts)
    return replace(
        placed, rows=placed.positions(first), starts=starts, steps=steps, columns=columns
    )


def _is_clock_change(placed: Steps, clashes: Codes, stamps: Ints) -> bool:
    """Whether local times with no zone repeat only in the small hours of an autumn Sunday."""
    clock = placed.calendar.clock
    if clock.unit is None or clock.zone is not None:
        return False
    step = np.diff(placed.calendar.shift(placed.anchors[:1], np.arange(2)))[0]
    times = clock.naive(stamps[clashes])
    autumn = (
        times.month.isin([3, 4, 9, 10, 11]) & (times.day_of_week == 6) & times.hour.isin([1, 2, 3])
    )
    return bool(step <= clock.day // 24 and autumn.all() and not (np.diff(clashes) == 1).any())


def _refusal(placed: Steps, clashes: Codes, stamps: Ints, roles: Roles) -> ValueError:
    table = roles.table
    clashes = clashes[np.append(True, np.diff(clashes) > 1)]  # one pair for each time
    times = placed.calendar.clock.times(stamps[clashes[:6]]).astype(str)
    pairs = [
        f"{time} ({table.rows(np.sort(placed.positions([clash - 1, clash])))})"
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
    assert placed.steps is not None
    gaps, spans = np.diff(placed.starts) - 1, placed.steps[placed.starts[1:] - 1]
    for index in np.flatnonzero((gaps >= 5) & (spans >= 2 * gaps)):
        own = np.diff(placed.steps[placed.starts[index] : placed.starts[index + 1]])
        if own.max() > 1.2 * own.min():
            continue
        table, row = roles.table, int(placed.positions(placed.starts[index]))
        key = listed([table.frame[name].iloc[row] for name in roles.ids])
        raise table.error(
            f"the series differ in frequency: most are {placed.calendar.name}, but {key} has a row "
            f"every {own.min():,} steps. Read them apart, or give {table.option('freq')}."
        )
