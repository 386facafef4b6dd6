"""Each column's role: time, id, target, covariate or none."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.cells import Kind, kind_of
from tsrt.data.ids import Codes, find_ids, group_rows, is_label, repeats
from tsrt.data.table import Table, counted, listed
from tsrt.data.tasks import Floats
from tsrt.data.time_column import TimeFinder, Times

# What agencies write for a missing number. They count only far below every other value.
_SENTINELS = (-99.0, -99.9, -99.99, -999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0)


@dataclass(frozen=True, slots=True)
class Roles:
    """The rows that have a time, column by column."""

    table: Table
    times: Times | None
    ranks: Codes  # each row's place among the distinct times; without times, its row number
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

    finder = TimeFinder(table, named)
    times = finder.find() if time is None else finder.named(time) if time else None
    if times is not None:
        table, times = drop_timeless_rows(table, times)
        finder = finder if finder.table is table else TimeFinder(table, named)
    unused: dict[str, list[Hashable]] = defaultdict(list)
    free = _free_columns(finder, times, [*named, *ahead], unused)

    ranks = None if times is None else pd.factorize(times.values, sort=True)[0]
    if ids is None:
        ids = find_ids(
            table,
            ranks,
            [
                *free,
                *(
                    n
                    for n in ahead
                    if n not in named and is_label(table, n) and not finder.is_date_like(n)
                ),
            ],
        )
    if (
        times
        and ranks is not None
        and times.doubtful
        and repeats(table, ids, ranks) > len(table) / 3
    ):
        return assign_roles(replace(table, options=replace(options, time=())), future)
    _check_ids(table, ids)
    groups = group_rows(table, ids)

    taken = {*ids, *(times.columns if times else ())}
    free = [name for name in free if name not in taken]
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
        np.arange(len(table)) if ranks is None else ranks,
        ids,
        groups,
        {name: read_numbers(table, name) for name in targets},
        _read_covariates(finder, [n for n in table.columns if n in wanted], ahead, groups, unused),
        unused,
    )


def drop_timeless_rows(table: Table, times: Times) -> tuple[Table, Times]:
    """Leave out empty rows and footers. A row of values whose time is unreadable is refused."""
    missing = np.asarray(
        times.values.isna() | times.values.isin([np.inf, -np.inf])
        if times.values.dtype.kind == "f"
        else times.values.isna()
    )
    if not missing.any():
        return table, times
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
    return table.with_frame(table.frame[~missing]), replace(times, values=times.values[~missing])


def read_numbers(table: Table, name: Hashable) -> Floats:
    """A column that must be numeric, with NaN for whatever stands for a missing value."""
    declared = table.options.missing
    column = table.frame[name]
    if declared and table.is_text(name):
        column = column.mask(column.astype(str).str.strip().isin(declared))
        table = (
            replace(table, frame=table.frame.assign(**{str(name): column}))
            if isinstance(name, str)
            else table
        )
    numbers = table.numbers(name)
    if numbers is None or numbers.unreadable:
        texts = column.astype(str)
        odd = (
            texts.isin(numbers.unreadable)
            if numbers
            else column.notna() & pd.to_numeric(texts, errors="coerce").isna()
        )
        row = int(np.argmax(odd))
        raise table.error(
            f"{listed([texts.iloc[row]])} is not a number. Correct it, declare it missing with "
            f"{table.option('missing')}, or choose other columns with {table.option('targets')}.",
            row,
            name,
        )
    values, marks = numbers.values, list(numbers.words)
    sentinels = _sentinels(values) if declared is None else pd.to_numeric(list(declared), "coerce")
    if len(sentinels) and (found := np.isin(values, sentinels)).any():
        marks += [f"{value:g}" for value in np.unique(values[found])]
        values = np.where(found, np.nan, values)
    if marks:
        table.warn(f"took {listed(marks, 4)} in {name!r} to mean missing.")
    if len(infinite := np.flatnonzero(np.isinf(values))):
        count = counted(len(infinite), "infinite value")
        table.warn(f"{name!r} has {count} ({table.rows(infinite)}), treated as missing.")
        values = np.where(np.isinf(values), np.nan, values)
    return values


def read_categories(table: Table, name: Hashable) -> NDArray[np.object_]:
    codes, labels = table.labels(name)
    return np.array([*map(str, labels.tolist()), None], dtype=object)[codes]


def _sentinels(values: Floats) -> list[float]:
    lowest = float(np.fmin.reduce(values))
    if lowest not in _SENTINELS:
        return []
    others = values[values > lowest]
    apart = len(others) > 5 and others.min() > lowest / 2
    return [lowest] if apart and (others.min() >= 0 or others.max() < -lowest) else []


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
        if name in parts or finder.is_date_like(name):
            unused["date-like"].append(name)
        elif finder.is_row_number(name):
            unused["row numbers"].append(name)
        else:
            free.append(name)
    return free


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
    targets, constant = [], []
    for name in free:
        numbers = table.numbers(name)
        if numbers is None or table.frame[name].dtype.kind == "b":
            unused["text"].append(name)
        elif np.isnan(numbers.values).all():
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
    table, covariates = finder.table, {}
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
            covariates[name] = (read_categories if numbers is None else read_numbers)(table, name)
    return covariates


def _is_constant(values: NDArray[Any], groups: Codes) -> bool:
    """Whether no series sees two different values."""
    for size in 1000, len(values):  # most columns show that they vary at once
        known = ~np.isnan(values[:size])
        seen, owners = values[:size][known], groups[:size][known]
        one_each = np.empty(groups[:size].max() + 1, dtype=values.dtype)
        one_each[owners] = seen
        if np.any(one_each[owners] != seen):
            return False
    return True
