"""Which columns tell one series from another."""

import re
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from tsrt.data.cells import spread
from tsrt.data.dates import Times, as_array, evenness
from tsrt.data.names import ID_NAMES, bare, is_id_name
from tsrt.data.parallel import in_blocks
from tsrt.data.table import Codes, Table

_THINGS = {
    "store",
    "shop",
    "item",
    "product",
    "dept",
    "station",
    "site",
    "sensor",
    "region",
    "unit",
}
_MANY_REPEATS = 0.2  # of the rows; fewer look like mistakes, unless a column explains them well


def is_label(table: Table, name: Hashable) -> bool:
    """Whether a column names things, though it may do so with digits: 007, or a store_id."""
    if is_id_name(name) or table.numbers(name) is None:
        return True
    cells = spread(table.texts(name), 30) if table.is_text(name) else []
    return all(map(str.isdigit, cells)) and any(re.match(r"0\d", cell) for cell in cells)


def find_ids(
    table: Table, times: Times | None, free: Sequence[Hashable], things: Collection[str] = ()
) -> list[Hashable]:
    """The fewest of the `free` columns that give each series one row a time.

    `things` are more names under which a column of numbers may be an id.
    """
    possible = (n for n in free if bare(n) in (*_THINGS, *things) or is_label(table, n))
    declared = [name for name in free if bare(name) in ID_NAMES and _groups_rows(table, name)]
    if times is None:
        return declared[:1] or [name for name in possible if _comes_in_blocks(table, name)][:1]
    if not repeats(table, declared[:1], times):
        return declared[:1] or [n for n in possible if _is_interleaved(table, n, times)][:1]

    labels = [name for name in possible if _groups_rows(table, name)]
    ids, left = _needed(table, labels, times)
    if left > _MANY_REPEATS * len(table):
        numbers = [name for name in free if name not in labels and _is_roster(table, name, times)]
        more, left = _needed(table, [*labels, *numbers], times) if numbers else (ids, left)
        # Quantities in a log of orders come back every day too, but leave times repeating.
        ids = more if left <= _MANY_REPEATS * len(table) else ids
    if len(ids) > 1 and group_rows(table, ids).max() >= len(table) / 3:
        return declared[:1]  # a log of events, whose labels single out rows and not series
    return ids or declared[:1]


def group_rows(table: Table, ids: Sequence[Hashable]) -> Codes:
    """Each row's series, numbered in order of appearance."""
    if not ids:
        return np.zeros(len(table), dtype=np.int32)
    groups = table.labels(ids[0])[0]
    groups = groups if groups.min() >= 0 else pd.factorize(groups)[0]
    for name in ids[1:]:
        codes, values = table.labels(name)
        groups = pd.factorize(groups.astype(np.int64) * (len(values) + 1) + codes + 1)[0]
    return groups


def row_keys(groups: Codes, times: Times) -> Codes:
    """Keys that order rows by series and time. Those of two series are never consecutive."""
    width = len(times.distinct) + 1
    keys = np.multiply(
        groups, width, dtype=np.min_scalar_type(-(1 << 16) - (int(groups.max()) + 1) * width)
    )
    return np.add(keys, times.ranks, out=keys, casting="unsafe")


def repeats(table: Table, ids: Sequence[Hashable], times: Times) -> int:
    """How many rows have the ids and the time of an earlier one."""
    if not ids:
        return len(table) - len(times.distinct)
    keys = row_keys(group_rows(table, ids), times)
    if np.all(keys[1:] > keys[:-1]):
        return 0
    if (size := int(keys.max()) + 1) > 16 * len(keys):
        return int(np.count_nonzero(np.diff(np.sort(keys)) == 0))
    seen = np.zeros(size, dtype=bool)
    in_blocks(lambda rows: seen.put(keys[rows], True), len(keys))
    return len(keys) - int(np.count_nonzero(seen))


def _needed(table: Table, candidates: list[Hashable], times: Times) -> tuple[list[Hashable], int]:
    """Drop each candidate, the least id-like first, unless times then repeat. Counts the rest."""

    def promise(name: Hashable) -> tuple[bool, ...]:
        complete = int(table.labels(name)[0].min()) >= 0
        steady = _persistence(table, name, times) >= 0.9
        return complete, is_id_name(name), steady, table.numbers(name) is None

    ids, left = candidates, repeats(table, candidates, times)
    last_first = candidates[::-1]
    for name in sorted(last_first, key=promise) if len(candidates) > 1 else candidates:
        fewer = [other for other in ids if other != name]
        without = repeats(table, fewer, times)
        explained = without - left
        if explained <= _MANY_REPEATS * len(table) and not (
            explained and (is_id_name(name) or _is_unbroken(group_rows(table, ids), times))
        ):
            ids, left = fewer, without
    return ids, left


def _is_interleaved(table: Table, name: Hashable, times: Times) -> bool:
    """Whether a label's rows are each evenly spaced, as sensors' that never report at once are.

    So are a weekday's rows, but then the whole table is evenly spaced too.
    """
    if not 1 < len(table.labels(name)[1]) <= len(table) / 5:
        return False
    if not (is_id_name(name) or bare(name) in _THINGS) and evenness(times.distinct) >= 0.7:
        return False
    order = np.argsort(times.ranks)
    codes = table.labels(name)[0][order]
    gaps = pd.Series(as_array(times.distinct)).groupby(codes).diff().dropna()
    takes_turns = np.mean(codes[1:] != codes[:-1]) > 0.5
    return bool(takes_turns and np.mean(np.abs(gaps / gaps.median() - 1) < 0.15) >= 0.8)


def _groups_rows(table: Table, name: Hashable) -> bool:
    return 0 < len(table.labels(name)[1]) <= max(0.6 * len(table), 1)


def _is_unbroken(groups: Codes, times: Times) -> bool:
    """Whether each group has a row at most times of its span, as a series does and weather not."""
    spans = pd.Series(times.ranks).groupby(groups).agg(["min", "max", "size"])
    filled = spans["size"] / (spans["max"] - spans["min"] + 1)
    return bool(filled.median() >= 0.7 and (spans["size"] > 2).mean() > 0.5)


def _is_roster(table: Table, name: Hashable, times: Times) -> bool:
    """Whether the same numbers come back at every time, as ids do and measurements do not."""
    numbers = table.numbers(name)
    if numbers is None or np.any(numbers.values[:1000] % 1 > 0) or not _groups_rows(table, name):
        return False
    codes, values = table.labels(name)
    counts = np.bincount(codes + 1)[1:]
    return len(values) > 1 and int(counts.min()) > 1 and _persistence(table, name, times) >= 0.75


def _persistence(table: Table, name: Hashable, times: Times) -> float:
    """How often a value that is there at one time is there at the next."""
    pairs = pd.unique(row_keys(table.labels(name)[0] + 1, times))
    before_end = pairs[pairs % (len(times.distinct) + 1) < len(times.distinct) - 1]
    return float(pd.Index(before_end + 1).isin(pairs).mean()) if len(before_end) else 0.0


def _comes_in_blocks(table: Table, name: Hashable) -> bool:
    """Whether a label's rows stand together, or take turns, as those of stacked series do."""
    codes, values = table.labels(name)
    if not 1 < len(values) <= len(table) / 4 or codes.min() < 0:
        return False
    in_turns = np.array_equal(codes, np.arange(len(codes)) % len(values))
    calendar_words = {"mon", "tue", "wed", "jan", "feb", "mar", "q1", "q2"}
    cyclic = any(str(value).lower()[:3] in calendar_words for value in values[:7])
    return bool(np.all(np.diff(codes) >= 0) or (in_turns and not cyclic))
