"""Which columns tell one series from another."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.cells import spread
from tsrt.data.table import Table, bare, words_of

Codes = NDArray[np.intp]
_ID_NAMES = {"id", "itemid", "uniqueid", "series", "seriesid", "ticker", "symbol", "sku"}
_ID_WORDS = {"id", "code", "key", "nbr", "sku", "zip", "fips"}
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


def is_id_name(name: Hashable) -> bool:
    return bare(name) in _ID_NAMES or bool(_ID_WORDS.intersection(words_of(name)[-1:]))


def is_label(table: Table, name: Hashable) -> bool:
    """Whether a column names things, though it may do so with digits: 007, or a store_id."""
    if table.numbers(name) is None or is_id_name(name):
        return True
    cells = spread(table.texts(name), 30) if table.is_text(name) else []
    return all(map(str.isdigit, cells)) and any(re.match(r"0\d", cell) for cell in cells)


def find_ids(table: Table, ranks: Codes | None, free: Sequence[Hashable]) -> list[Hashable]:
    """The fewest of the `free` columns that give each series one row a time.

    `ranks` numbers each row's time, in order; it is None if the table has no time.
    """
    declared = [name for name in free if bare(name) in _ID_NAMES and _groups_rows(table, name)]
    if ranks is None:
        return declared[:1] or [name for name in free if _comes_in_blocks(table, name)][:1]
    if not repeats(table, declared[:1], ranks):
        return declared[:1]

    labels = [name for name in free if is_label(table, name) or bare(name) in _THINGS]
    labels = [name for name in labels if _groups_rows(table, name)]
    ids = _needed(table, labels, ranks)
    if repeats(table, ids, ranks) > _MANY_REPEATS * len(table):
        numbers = [name for name in free if name not in labels and _is_roster(table, name, ranks)]
        ids = _needed(table, [*labels, *numbers], ranks) if numbers else ids
    if len(ids) > 1 and group_rows(table, ids).max() >= len(table) / 3:
        return declared[:1]  # a log of events, whose labels single out rows and not series
    return ids or declared[:1]


def group_rows(table: Table, ids: Sequence[Hashable]) -> Codes:
    """Each row's series, numbered in order of appearance."""
    if not ids:
        return np.zeros(len(table), dtype=np.intp)
    groups = table.labels(ids[0])[0]
    groups = groups if groups.min() >= 0 else pd.factorize(groups)[0]
    for name in ids[1:]:
        codes, values = table.labels(name)
        groups = pd.factorize(groups * (len(values) + 1) + codes + 1)[0]
    return groups


def repeats(table: Table, ids: Sequence[Hashable], ranks: Codes) -> int:
    """How many rows have the ids and the time of an earlier one."""
    groups = group_rows(table, ids)
    keys = groups * (ranks.max() + 1) + ranks
    if keys.max() > 16 * len(keys):
        keys.sort()
        return int(np.count_nonzero(keys[1:] == keys[:-1]))
    seen = np.zeros(keys.max() + 1, dtype=bool)
    seen[keys] = True
    return len(keys) - int(np.count_nonzero(seen))


def _needed(table: Table, candidates: list[Hashable], ranks: Codes) -> list[Hashable]:
    """Drop each candidate, the least id-like first, unless times then repeat."""

    def promise(name: Hashable) -> tuple[bool, bool, int]:
        return is_id_name(name), table.numbers(name) is None, -table.columns.index(name)

    ids, left = candidates, repeats(table, candidates, ranks)
    for name in sorted(candidates, key=promise):
        fewer = [other for other in ids if other != name]
        without = repeats(table, fewer, ranks)
        explained = without - left
        if explained <= _MANY_REPEATS * len(table) and not (
            explained and (is_id_name(name) or _is_unbroken(group_rows(table, ids), ranks))
        ):
            ids, left = fewer, without
    return ids


def _groups_rows(table: Table, name: Hashable) -> bool:
    return 0 < len(table.labels(name)[1]) <= max(0.6 * len(table), 1)


def _is_unbroken(groups: Codes, ranks: Codes) -> bool:
    """Whether each group has a row at most times of its span, as a series does and weather not."""
    spans = pd.Series(ranks).groupby(groups).agg(["min", "max", "size"])
    filled = spans["size"] / (spans["max"] - spans["min"] + 1)
    return bool(filled.median() >= 0.7 and (spans["size"] > 2).mean() > 0.5)


def _is_roster(table: Table, name: Hashable, ranks: Codes) -> bool:
    """Whether the same numbers come back at every time, as ids do and measurements do not."""
    if not _groups_rows(table, name):
        return False
    codes, values = table.labels(name)
    pairs = pd.unique((codes + 1) * (ranks.max() + 2) + ranks)
    counts = np.bincount(codes + 1)[1:]
    return len(values) > 1 and counts.min() > 1 and np.isin(pairs + 1, pairs).mean() >= 0.75


def _comes_in_blocks(table: Table, name: Hashable) -> bool:
    """Whether a label's rows stand together, or take turns, as those of stacked series do."""
    if not is_label(table, name):
        return False
    codes, values = table.labels(name)
    if not 1 < len(values) <= len(table) / 4 or codes.min() < 0:
        return False
    in_turns = np.array_equal(codes, np.arange(len(codes)) % len(values))
    calendar_words = {"mon", "tue", "wed", "jan", "feb", "mar", "q1", "q2"}
    cyclic = any(str(value).lower()[:3] in calendar_words for value in values[:7])
    return bool(np.all(np.diff(codes) >= 0) or (in_turns and not cyclic))
