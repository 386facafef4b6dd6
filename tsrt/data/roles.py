"""Each column's role: time, id, target, covariate or none."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.cells import Kind, kind_of
from tsrt.data.dates import SERIAL_ORIGIN, Times, as_array
from tsrt.data.ids import find_ids, group_rows, is_label, repeats
from tsrt.data.names import is_id_name
from tsrt.data.table import Codes, Table
from tsrt.data.tasks import Floats
from tsrt.data.time_column import TimeFinder
from tsrt.data.values import read_columns
from tsrt.data.wording import counted, listed


@dataclass(frozen=True, slots=True)
class Roles:
    """The rows that have a time, column by column."""

    table: Table
    times: Times | None
    ids: list[Hashable]
    groups: Codes  # each row's series
    targets: dict[Hashable, Floats]
    covariates: dict[Hashable, NDArray[Any]]
    unused: dict[str, list[Hashable]]  # by reason


def assign_roles(table: Table, future: Table | None) -> Roles:
    options = table.options
    time, ids, targets, covariates = (
        None if names is None else table.find(names)
        for names in (options.time, options.ids, options.targets, options.covariates)
    )
    named = [*(time or ()), *(ids or ()), *(targets or ()), *(covariates or ())]
    if twice := [name for name in named if named.count(name) > 1]:
        raise table.error(f"the column {twice[0]!r} is given two roles. Choose one.")
    ahead = [] if future is None else _future_columns(table, future, targets)

    table.label_ahead()
    finder = TimeFinder(table, named)
    times = finder.find() if time is None else finder.named(time) if time else None
    if times is not None:
        table, times = drop_timeless_rows(table, times)
        finder = finder if finder.table is table else TimeFinder(table, named)
    unused: dict[str, list[Hashable]] = defaultdict(list)
    free = _free_columns(finder, times, named, unused)

    if ids is None:
        ids = find_ids(table, times, free)
    if times and times.doubtful and repeats(table, ids, times) > len(table) / 3:
        # A cycle, such as the month with no year.
        return assign_roles(replace(table, options=replace(options, time=())), future)
    _check_ids(table, ids)
    groups = group_rows(table, ids)

    taken = {*ids, *(times.columns if times else ())}
    free = [name for name in free if name not in taken and name not in ahead]
    unused["date-like"] = [name for name in unused["date-like"] if name not in ahead]
    if targets is None:
        targets = _infer_targets(table, free, groups, unused)
        free = []
    elif not targets:
        raise table.error("no target is named. Name at least one.")
    wanted = {*(free if covariates is None else covariates), *ahead} - taken - set(targets)
    if covariates is not None:
        unused["not asked for"] += [name for name in free if name not in wanted]
    return Roles(
        table,
        times,
        ids,
        groups,
        read_columns(table, targets, set(targets), groups),
        _read_covariates(finder, [n for n in table.columns if n in wanted], ahead, groups, unused),
        unused,
    )


def drop_timeless_rows(table: Table, times: Times) -> tuple[Table, Times]:
    """Leave out empty rows and footers. A row of values whose time is unreadable is refused."""
    if times.ranks.min() >= 0:
        return table, times
    if times.distinct.empty:
        raise table.error("there are no times in it. Name another.", column=times.columns[0])
    missing = times.ranks < 0
    valued = np.zeros(len(table), dtype=bool)
    for name in table.columns:
        if name not in times.columns and (numbers := table.numbers(name)) is not None:
            valued |= ~np.isnan(numbers.values)
    last = len(missing) - 1 - int(np.argmin(missing[::-1]))
    doubtful = np.flatnonzero(missing & valued)
    for row in doubtful.tolist():
        cells = [table.frame[name].iloc[row] for name in times.columns]
        text = " ".join(str(cell) for cell in cells if not pd.isna(cell))
        if row <= last or row > last + 5 or kind_of(text) in (Kind.DATE, Kind.NUMBER):
            raise table.error(
                (f"{listed([text])} is not a time like the others" if text else "there is no time")
                + f" ({counted(len(doubtful), 'such row')}). Correct or remove it"
                + (f", or give {table.option('time_format')}." if text else "."),
                row,
                times.columns[-1],
            )
    if len(doubtful):
        table.warn(f"left out values with no time below the data ({table.rows(doubtful)}).")
    return table.with_frame(table.frame[~missing]), replace(times, ranks=times.ranks[~missing])


def _future_columns(table: Table, future: Table, targets: list[Hashable] | None) -> list[Hashable]:
    """The history's names for the columns of `future` that have values."""
    filled = [name for name in future.columns if future.frame[name].notna().any()]
    names = []
    for name in filled:
        try:
            names += table.find([name])
        except ValueError:
            raise future.error(
                f"{name!r} has no history in {table.source}. Add it there, or remove it here."
            ) from None
    if given := [name for name in names if name in (targets or ())]:
        raise future.error(f"{given[0]!r} is a target, so its future is not known. Remove it.")
    return names


def _free_columns(
    finder: TimeFinder,
    times: Times | None,
    taken: Sequence[Hashable],
    unused: dict[str, list[Hashable]],
) -> list[Hashable]:
    """The columns that have no role yet and say nothing of time."""
    free, used = [], {*taken, *(times.columns if times else ())}
    parts = [name for name, _ in finder.parts.values()]
    for name in finder.table.columns:
        if name in used:
            continue
        if name in parts or finder.is_date_like(name) or _counts_days(finder.table, name, times):
            unused["date-like"].append(name)
        elif finder.is_row_number(name):
            unused["row numbers"].append(name)
        else:
            free.append(name)
    return free


def _counts_days(table: Table, name: Hashable, times: Times | None) -> bool:
    """Whether a column holds a spreadsheet's serial numbers for dates close to the times."""
    if is_id_name(name):
        return False
    if (
        times is None
        or times.distinct.dtype.kind != "M"
        or (numbers := table.numbers(name)) is None
    ):
        return False
    some = slice(None, None, len(table) // 100 + 1)
    days = (as_array(times.distinct[times.ranks[some]]) - SERIAL_ORIGIN) / np.timedelta64(1, "D")
    lead = numbers.values[some] - days
    return bool(np.abs(lead).max() <= 366 and np.ptp(lead) < np.ptp(days) / 4)


def _check_ids(table: Table, ids: Sequence[Hashable]) -> None:
    """With several id columns a blank is a value, as a country's blank province is."""
    blank = np.logical_and.reduce([table.labels(name)[0] < 0 for name in ids]) if ids else False
    if np.any(blank):
        raise table.error(
            f"the id is blank ({counted(int(np.sum(blank)), 'such row')}). Fill it in, or name "
            f"other columns with {table.option('ids')}.",
            int(np.argmax(blank)),
            ids[0],
        )


def _infer_targets(
    table: Table, free: list[Hashable], groups: Codes, unused: dict[str, list[Hashable]]
) -> list[Hashable]:
    targets: list[Hashable] = []
    constant: list[Hashable] = []
    for name in free:
        numbers = table.numbers(name)
        if numbers is None or table.frame[name].dtype.kind == "b":
            unused["text"].append(name)
        elif np.isnan(numbers.values[0]) and np.isnan(numbers.values).all():
            unused["empty"].append(name)
        elif is_label(table, name):
            unused["codes"].append(name)
        else:
            (constant if _is_constant(numbers.values, groups) else targets).append(name)
    if not targets and not constant:
        reasons = "; ".join(f"{why}: {listed(names)}" for why, names in unused.items() if names)
        raise table.error(
            f"there is no column of numbers to forecast ({reasons or 'only times and ids'}). "
            f"Name one with {table.option('targets')}"
            + (", or check --separator and --header-row." if table.from_file else ".")
        )
    unused["constant"] += constant if targets else []
    return targets or constant


def _read_covariates(
    finder: TimeFinder,
    names: list[Hashable],
    ahead: list[Hashable],
    groups: Codes,
    unused: dict[str, list[Hashable]],
) -> dict[Hashable, NDArray[Any]]:
    table, covariates, numeric = finder.table, [], set()
    for name in names:
        dtype = table.frame[name].dtype
        if finder.is_date_like(name):
            unused["date-like"].append(name)
            continue
        declared = dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype)
        text_in_frame = not table.from_file and pd.api.types.is_string_dtype(
            table.frame[name].dropna()
        )
        numbers = None if declared or text_in_frame else table.numbers(name)
        values = table.labels(name)[0] if numbers is None else numbers.values
        if name not in ahead and _is_constant(values, groups):
            unused["constant"].append(name)
        else:
            covariates.append(name)
            numeric |= set() if numbers is None else {name}
    return read_columns(table, covariates, numeric, groups)


def _is_constant(values: NDArray[Any], groups: Codes) -> bool:
    """Whether no series sees two different values."""
    for size in 50_000, len(values):  # most columns show that they vary at once
        known = ~np.isnan(values[:size])
        seen, owners = values[:size][known], groups[:size][known]
        one_each = np.empty(groups[:size].max() + 1, dtype=values.dtype)
        one_each[owners] = seen
        if np.any(one_each[owners] != seen):
            return False
    return True
