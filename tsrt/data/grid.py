"""Rows to series on their grid, and the note that says what was read."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.calendars import Ints
from tsrt.data.cells import plain
from tsrt.data.future import add_future
from tsrt.data.panel import Panel, Series
from tsrt.data.planned import refuse_planned_rows
from tsrt.data.roles import Roles
from tsrt.data.steps import Steps, place_rows
from tsrt.data.table import Codes, Table
from tsrt.data.wording import counted, listed

MAX_VALUES = 1_000_000_000
_MOST_STEPS_A_ROW = 100
# What to forecast from; or every value, with targets that ended; or the blank rows around them too.
Keep = Literal["history", "values", "rows"]


def lay_out(
    roles: Roles, future: Table | None, horizon: int | None, keep: Keep = "history"
) -> Panel:
    placed, table = place_rows(roles), roles.table
    offsets, grid = _spread_out(placed, roles)
    columns = [grid.pop(name) for name in roles.targets]
    values = np.stack(columns) if len(columns) > 1 else columns[0][None]
    ids = _id_frame(roles, placed.positions(placed.starts[:-1]))
    keys = list(zip(*(_as_list(ids[name]) for name in roles.ids), strict=True)) or [()]
    names = _names(keys, roles)

    lengths = np.diff(offsets)
    begins, ends = _observed_spans(values, offsets)
    used = _filled_targets(roles, names, ends)
    if keep == "history" and table.options.targets is None:
        refuse_planned_rows(roles, values, ends, horizon)
        used &= ~_ended_targets(roles, names, begins, ends)
    end = np.where(used, ends, 0).max(axis=0)
    begin = np.zeros_like(end) if grid else np.where(used, begins, lengths).min(axis=0)
    closed = end == lengths
    if keep == "rows":
        begin, end = np.zeros_like(end), lengths
    anchors = placed.calendar.shift(placed.anchors, np.where(end > 0, end - lengths, 0))
    known = [np.maximum(_observed_spans(c[None], offsets)[1][0], end) for c in grid.values()]
    starts, stops, *reaches = (np.stack([begin, end, *known]) + offsets[:-1]).tolist()

    targets, all_series = tuple(roles.targets), []
    kept, complete = np.flatnonzero(used.any(axis=0)), list(np.all(used, axis=0))
    for i in kept.tolist():
        own, history = targets, values[:, starts[i] : stops[i]]
        if not complete[i]:
            own, history = tuple(compress(targets, used[:, i])), history[used[:, i]]
        covariates = (
            {n: grid[n][starts[i] : r[i]] for n, r in zip(grid, reaches, strict=True)}
            if grid
            else {}
        )
        all_series.append(
            Series(keys[i], names[i], own, history, covariates, placed.calendar, int(anchors[i]))
        )
    if table.options.zero_gaps:
        all_series = _zeros_to_the_end(all_series, closed[kept], table)
    if future is not None:
        all_series = add_future(all_series, roles, future, horizon)
    panel = Panel(
        table.source,
        all_series,
        ids.iloc[kept].reset_index(drop=True),
        _time_name(roles),
        tuple(compress(targets, np.any(used, axis=1))),
        tuple(grid),
        placed.calendar,
    )
    _describe(panel, roles)
    _note_lookalikes(keys, table)
    if keep == "history" and not closed[kept].all():
        table.tell("the last rows have no target, so the history ends at the last observed value.")
    if horizon is not None:
        _check_known_ahead(panel, horizon, table)
    return panel


def _spread_out(placed: Steps, roles: Roles) -> tuple[Codes, dict[Hashable, NDArray[Any]]]:
    """Where each series begins on the grid, and the columns with NaN at steps that have no row."""
    table = roles.table
    if placed.steps is None:
        return placed.starts, dict(placed.columns)
    lengths, rows = placed.steps[placed.starts[1:] - 1] + 1, len(placed.steps)
    if (size := lengths.sum(dtype=np.float64)) == rows:
        return placed.starts, dict(placed.columns)
    gaps = np.diff(placed.steps)
    at = int(np.argmax(gaps))
    around = table.rows(placed.positions([at, at + 1]))
    longest = f"the longest gap is {counted(gaps[at] - 1, 'step')}, between {around}"
    most = max(_MOST_STEPS_A_ROW * rows, 1e7 if table.options.freq else 1e5)
    if size > most or size * len(placed.columns) > MAX_VALUES:
        raise table.error(
            f"{counted(rows, 'row')} would spread over {size:,.0f} steps ({placed.calendar.name}); "
            f"{longest}. Correct that time, or give a longer step with {table.option('freq')}. "
            f"The limits are {_MOST_STEPS_A_ROW} steps a row and {MAX_VALUES:,} values."
        )
    zeros = table.options.zero_gaps
    taken = "0" if zeros else "missing"
    if not zeros and table.options.duplicates == "sum":
        taken += f" ({table.option('zero_gaps', True)} makes them 0)"
    table.warn(f"no row for {counted(int(size) - rows, 'step')}, taken as {taken}; {longest}.")
    offsets = np.append(0, np.cumsum(lengths))
    cells = np.repeat(offsets[:-1], np.diff(placed.starts)) + placed.steps
    grid = {}
    for name, values in placed.columns.items():
        gap = 0 if zeros and name in roles.targets else np.nan
        grid[name] = np.full(offsets[-1], gap, dtype=values.dtype)
        grid[name][cells] = values
    return offsets, grid


def _zeros_to_the_end(
    all_series: list[Series], closed: NDArray[np.bool_], table: Table
) -> list[Series]:
    """Continue with zeros, up to the table's last value, each series whose rows stop before it.

    `closed` marks those whose last row has a value; a blank there means unknown, not 0.
    """
    calendar = all_series[0].calendar
    units = calendar.units(np.array([series.anchor for series in all_series]))
    behind = (units.max() - units) // calendar.stride * closed
    if behind.sum(dtype=np.float64) * len(all_series[0].targets) > MAX_VALUES:
        raise table.error(f"the zeros would pass {MAX_VALUES:,} values. Give a longer step.")
    continued = list(all_series)
    for i in np.flatnonzero(behind).tolist():
        series, steps = all_series[i], behind[i : i + 1]
        unknown = np.full(steps, np.nan)
        continued[i] = replace(
            series,
            values=np.pad(series.values, ((0, 0), (0, behind[i]))),
            covariates={name: np.append(c, unknown) for name, c in series.covariates.items()},
            anchor=int(calendar.shift(np.array([series.anchor]), steps)[0]),
        )
    if behind.any():
        table.warn(f"continued {np.count_nonzero(behind):,} series with 0 to the table's end.")
    return continued


def _note_lookalikes(keys: list[tuple[Any, ...]], table: Table) -> None:
    folded = pd.Index([plain(" ".join(map(str, key))).casefold().rstrip(".") for key in keys])
    if folded.has_duplicates:
        one, other, *_ = compress(keys, folded == folded[folded.duplicated()][0])
        table.warn(
            f"the ids {listed(one)} and {listed(other)} are spelled almost alike, and are two "
            "series. If they are one, correct the spelling."
        )


def _id_frame(roles: Roles, rows: Codes) -> pd.DataFrame:
    columns = {}
    for name in roles.ids:
        codes, labels = roles.table.labels(name)
        values = labels.to_numpy()[codes[rows]]
        columns[name] = np.where(codes[rows] < 0, None, values) if codes[rows].min() < 0 else values  # type: ignore[call-overload]
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))


def _names(keys: list[tuple[Any, ...]], roles: Roles) -> list[str]:
    """What messages call each series: store 'A', item 3."""
    pattern = ", ".join(f"{name}".replace("%", "%%") + " %r" for name in roles.ids)
    return [pattern % key for key in keys] if roles.ids else [roles.table.source]


def _as_list(column: pd.Series) -> list[Any]:
    return column.astype(object).where(column.notna(), None).tolist()


def _observed_spans(values: NDArray[Any], offsets: Codes) -> tuple[Ints, Ints]:
    """[rows, series]: the first step with a value, and the one after the last; 0 if none."""
    begins = np.zeros((len(values), len(offsets) - 1), dtype=np.int64)
    ends = np.broadcast_to(np.diff(offsets), begins.shape).copy()
    for row, missing in enumerate(pd.isna(values)):
        if missing.any():
            seen = np.append(np.flatnonzero(~missing), 0)
            at = np.searchsorted(seen[:-1], offsets)
            has_any = at[1:] > at[:-1]
            begins[row] = (seen[at[:-1]] - offsets[:-1]) * has_any
            ends[row] = (seen[at[1:] - 1] + 1 - offsets[:-1]) * has_any
    return begins, ends


def _filled_targets(roles: Roles, names: list[str], ends: Ints) -> NDArray[np.bool_]:
    """[targets, series]. An empty target is skipped if inferred, and refused if named."""
    table, empty = roles.table, ends == 0
    named = table.options.targets is not None
    # A new id may have rows only in a partial bin, which is left out.
    binned = table.options.freq is not None and table.options.duplicates == "sum"
    if empty.all() or (named and empty.any() and not binned):
        raise table.error(
            f"every value is missing in {_which(roles, names, empty)}. Fill it in or leave it out."
        )
    if empty.any():
        table.warn(f"skipped {_which(roles, names, empty)}: no values.")
    return ~empty


def _ended_targets(roles: Roles, names: list[str], begins: Ints, ends: Ints) -> NDArray[np.bool_]:
    """[targets, series]: those that ended too long before the others to be forecast with them."""
    table, empty, latest = roles.table, ends == 0, ends.max(axis=0)
    span = latest - np.where(empty, latest, begins).min(axis=0)
    stale: NDArray[np.bool_] = ~empty & (latest - ends > np.clip(span // 5, 12, 200))
    if stale.any():
        table.warn(f"skipped {_which(roles, names, stale)}: ended long before the other targets.")
    if (early := ~empty & ~stale & (ends < latest)).any():
        table.tell(
            f"{_which(roles, names, early)} ended before the other targets. Name it with "
            f"{table.option('targets')} to start from its own last value."
        )
    return stale


def _which(roles: Roles, names: list[str], marked: NDArray[np.bool_]) -> str:
    targets = list(roles.targets)
    if not roles.ids:
        return listed(compress(targets, marked.any(axis=1)))
    return listed(np.argwhere(marked), 3, lambda at: f"{targets[at[0]]!r} of {names[at[1]]}")


def _time_name(roles: Roles) -> Hashable:
    if roles.times is not None:
        first = roles.times.columns[0]
        if len(roles.times.columns) == 1 or roles.table.numbers(first) is None:
            return first
    name = "step" if roles.times is None else "date"
    return f"{name}_" if name in roles.ids else name


def _describe(panel: Panel, roles: Roles) -> None:
    table, times = roles.table, roles.times
    rows = counted(len(table), "row")
    if times is None:
        table.tell(f"{rows} and no time column, so steps are {panel.calendar.name}.")
    else:
        clock = panel.calendar.clock
        extremes = clock.stamps(times.distinct[[0, -1]])
        first, last = clock.times(extremes).astype(str)
        spelling = f" ({times.spelling})" if times.spelling else ""
        renumbered = "; rows are consecutive steps" * (table.options.duplicates == "renumber")
        table.tell(
            f"{rows}; time {listed(times.columns)}{spelling}, {panel.calendar.name}, "
            f"from {first} to {last}{renumbered}."
        )
    parts = [f"{len(panel.series):,} series by {listed(roles.ids)}"] if roles.ids else []
    for role, names in ("target", panel.targets), ("covariate", panel.covariates):
        parts += [f"{role}{'s' * (len(names) > 1)} {listed(names)}"] if names else []
    if blank := sum(np.count_nonzero(np.isnan(roles.targets[name])) for name in panel.targets):
        parts.append(counted(blank, "missing value"))
    table.tell("; ".join(parts) + ".")
    if unused := [f"{listed(names)} ({why})" for why, names in roles.unused.items() if names]:
        table.tell(f"not used: {'; '.join(unused)}.")


def _check_known_ahead(panel: Panel, horizon: int, table: Table) -> None:
    for series in panel.series if panel.covariates else ():
        for name, column in series.covariates.items():
            if 0 < (known := len(column) - len(series)) < horizon:
                table.warn(f"{name!r} is known for only {known:,} of the {horizon:,} steps ahead.")
                return
