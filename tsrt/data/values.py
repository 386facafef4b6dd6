"""The values of targets and covariates, with missing ones as NaN."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.cells import Kind, kind_of
from tsrt.data.table import Codes, Table, tidy
from tsrt.data.tasks import Floats
from tsrt.data.wording import counted, listed

# What agencies write for a missing number. They count only far below every other value.
_SENTINELS = (-99.0, -99.9, -99.99, -999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0)
_FEWEST_OTHERS = 6


def read_columns(
    table: Table,
    names: Sequence[Hashable],
    numeric: Collection[Hashable],
    groups: Codes | None = None,
) -> dict[Hashable, NDArray[Any]]:
    """Floats or categories, with NaN for whatever stands for a missing value.

    `groups` has each row's series, if series run down the columns.
    """
    columns, marks, infinite = {}, {}, {}
    for name in names:
        if name not in numeric:
            codes, labels = table.labels(name)
            columns[name] = np.array([*map(str, labels.tolist()), np.nan], dtype=object)[codes]
            continue
        values, marks[name] = _read_numbers(table, name)
        if len(rows := np.flatnonzero(np.isinf(values))):
            values, infinite[name] = np.where(np.isinf(values), np.nan, values), rows
        if groups is not None:
            _check_symbols(table, name, values, groups)
        columns[name] = values
    if marked := [name for name in marks if marks[name]]:
        spellings = dict.fromkeys(mark for name in marked for mark in marks[name])
        table.warn(f"took {listed(spellings, 4)} in {listed(marked)} to mean missing.")
    if infinite:
        rows = np.concatenate(list(infinite.values()))
        count = counted(len(rows), "infinite value")
        table.warn(f"took {count} in {listed(infinite)} as missing ({table.rows(rows)}).")
    return columns


def _read_numbers(table: Table, name: Hashable) -> tuple[Floats, list[str]]:
    """A column that must be numeric, and what in it was taken to mean missing."""
    declared, numbers = table.options.missing, table.numbers(name)
    if numbers is None or numbers.unreadable:
        codes, labels = table.labels(name)
        cells = list(map(str, labels))
        unreadable = set(map(tidy, numbers.unreadable)) if numbers else set()
        odd = [
            tidy(cell) in unreadable if numbers else kind_of(cell) in (Kind.WORD, Kind.DATE)
            for cell in cells
        ]
        code = int(np.argmax(odd))
        raise table.error(
            f"{listed([cells[code]])} is not a number. Correct it, declare it missing with "
            f"{table.option('missing')}, or choose other columns with {table.option('targets')}.",
            int(np.argmax(codes == code)),
            name,
        )
    if numbers.footnoted:
        table.warn(f"ignored the footnote marks in {name!r}: {listed(numbers.footnoted, 3)}.")
    values, marks = numbers.values, list(numbers.words)
    sentinels = (
        find_sentinels(values) if declared is None else pd.to_numeric(list(declared), "coerce")
    )
    if len(sentinels) and (found := np.isin(values, sentinels)).any():
        marks += [f"{value:g}" for value in np.unique(values[found])]
        values = np.where(found, np.nan, values)
    return values, marks


def _check_symbols(table: Table, name: Hashable, values: Floats, groups: Codes) -> None:
    """Refuse a series in two currencies, or with percentages beside other numbers but 0."""
    if (numbers := table.numbers(name)) is None or numbers.symbols is None:
        return
    cells = pd.DataFrame({"group": groups, "symbol": numbers.symbols})[np.abs(values) > 0]
    cells = cells.drop_duplicates()
    in_percent = cells["group"].isin(cells["group"][cells["symbol"] == "%"])
    cells = cells[in_percent | (cells["symbol"] != "")]  # ledgers write $ on the first row only
    if len(mixed := cells["group"][cells["group"].duplicated()]):
        rows = cells.index[cells["group"] == mixed.iloc[0]][:2]
        raise table.error(
            f"{listed(table.frame[name].iloc[rows])} ({table.rows(rows)}) are in different units. "
            f"Convert them to one, leave the column out with {table.option('targets')}, or if they "
            f"are of different series, give {table.option('ids')}.",
            column=name,
        )


def extremes(values: Floats) -> Floats:
    """The few values of part of a column that `find_sentinels` needs to judge the whole."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    counts[_FEWEST_OTHERS + 1 : -1] = 0
    return distinct.repeat(np.minimum(counts, _FEWEST_OTHERS))


def find_sentinels(values: Floats) -> list[float]:
    lowest = float(np.fmin.reduce(values, initial=np.inf))
    if lowest not in _SENTINELS:
        return []
    others = values[values > lowest]
    apart = len(others) >= _FEWEST_OTHERS and others.min() > lowest / 2
    return [lowest] if apart and (others.min() >= 0 or others.max() < -lowest) else []
