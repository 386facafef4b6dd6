"""A second table, of what covariates will be."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.calendars import Calendar, Ints
from tsrt.data.ids import group_rows
from tsrt.data.panel import Series
from tsrt.data.roles import Roles, drop_timeless_rows
from tsrt.data.table import Codes, Table
from tsrt.data.tasks import MAX_HORIZON
from tsrt.data.time_column import TimeFinder
from tsrt.data.values import read_columns
from tsrt.data.wording import listed


def add_future(
    all_series: list[Series], roles: Roles, future: Table, horizon: int | None
) -> list[Series]:
    """Continue each series' covariates. A table without the id columns applies to every series."""
    names = {
        roles.table.find([name])[0]: name
        for name in future.columns
        if future.frame[name].notna().any()
    }
    calendar = all_series[0].calendar
    future, units = _units(future, roles, calendar)
    given = [name for name in roles.covariates if name in names]
    numeric = [names[name] for name in given if roles.covariates[name].dtype != object]
    ids = future.find(roles.ids) if any(name in names for name in roles.ids) else []
    groups = group_rows(future, ids)
    read = read_columns(future, [names[name] for name in given], numeric, groups)
    columns = dict(zip(given, read.values(), strict=True))
    for name in given:
        if names[name] not in numeric:
            columns[name] = _as_in_history(columns[name], roles.covariates[name], name, future)
    rows_of = _rows_by_key(future, ids, groups, roles)

    ends = calendar.units(np.array([series.anchor for series in all_series]))
    extended = []
    for series, end in zip(all_series, ends, strict=True):
        rows = rows_of.get(tuple(map(str, series.key)) if ids else ())
        if rows is None:
            raise future.error(f"there are no rows for {series.name}. Add them.")
        if units is None:
            steps = np.arange(1, len(rows) + 1)
        else:
            steps = (units[rows] - end + calendar.stride // 2) // calendar.stride
        _check_reach(future, series, steps, horizon or 1)
        wanted = (steps >= 1) & (steps <= (horizon or MAX_HORIZON))
        rows, steps = rows[wanted], steps[wanted]
        if len(np.unique(steps)) < len(steps):
            twice = rows[steps == np.argmax(np.bincount(steps))]
            raise future.error(f"{future.rows(twice)} are one step of {series.name}. Keep one.")
        known = {
            name: _continued(series.covariates[name], len(series) - 1 + steps, values[rows])
            for name, values in columns.items()
        }
        extended.append(replace(series, covariates=series.covariates | known))
    return extended


def respelled(labels: list[Any], known: Iterable[Any]) -> list[str]:
    """Labels as the history has them, where another program wrote 1 as 1.0 or True as TRUE."""

    def folded(label: str) -> str:
        label = re.sub(r"^(-?\d+)\.0$", r"\1", label.casefold())
        return {"true": "1", "false": "0"}.get(label, label)

    spellings = set(map(str, known))
    alike = Counter(map(folded, spellings))
    only = {folded(label): label for label in spellings if alike[folded(label)] == 1}
    return [only.get(folded(label), label) for label in map(str, labels)]


def _as_in_history(
    values: NDArray[Any], history: NDArray[Any], name: Hashable, future: Table
) -> NDArray[Any]:
    codes, labels = pd.factorize(values)
    known = set(pd.unique(history))
    spelled = respelled(list(labels), known)
    if new := [label for label in spelled if label not in known]:
        future.warn(f"{listed(new)} in {name!r} never came before, so the effect is unknown.")
    return np.array([*spelled, np.nan], dtype=object)[codes]


def _rows_by_key(
    future: Table, ids: list[Hashable], groups: Codes, roles: Roles
) -> dict[tuple[str, ...], Codes]:
    """Ids are compared as text, since the two tables may be of different formats."""
    parts = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    labels = [
        (codes, [*respelled(values.tolist(), roles.table.labels(name)[1].tolist()), None])
        for name, (codes, values) in zip(roles.ids, map(future.labels, ids), strict=False)
    ]
    return {tuple(str(names[codes[rows[0]]]) for codes, names in labels): rows for rows in parts}


def _units(future: Table, roles: Roles, calendar: Calendar) -> tuple[Table, Ints | None]:
    if roles.times is None:
        return future, None
    if roles.times.spelling in ("day first", "month first"):
        day_first = roles.times.spelling == "day first"
        future = replace(future, options=replace(future.options, day_first=day_first))
    times = TimeFinder(future).named(future.find(roles.times.columns))
    future, times = drop_timeless_rows(future, times)
    values = times.values
    dated = isinstance(values, pd.DatetimeIndex)
    if dated != (calendar.clock.unit is not None) or (
        isinstance(values, pd.DatetimeIndex) and values.tz and not calendar.clock.zone
    ):
        raise future.unlike_times(values[0], roles.table.source, roles.times.distinct[0])
    return future, calendar.units(calendar.clock.stamps(values))


def _check_reach(future: Table, series: Series, steps: Ints, horizon: int) -> None:
    """Rows may be missing in between, as holidays are, but the table must span the forecast."""
    known = max(len(column) for column in [series.values[0], *series.covariates.values()])
    late = steps.min() > known - len(series) + 1 + horizon // 4
    if steps.max() < horizon or (late and horizon > 1):
        first, last = series.times(len(series), len(series) + horizon).astype(str)[[0, -1]]
        raise future.error(
            f"the rows for {series.name} do not cover the forecast, which runs from {first} to "
            f"{last}. Give a row for each step."
        )


def _continued(column: NDArray[Any], steps: Ints, values: NDArray[Any]) -> NDArray[Any]:
    longer = np.full(max(len(column), int(steps.max(initial=0)) + 1), np.nan, dtype=column.dtype)
    longer[: len(column)] = column
    longer[steps] = values
    return longer
