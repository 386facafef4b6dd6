"""Cases from a classification file, or from a table that has a row or an id for each."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.cases import Cases
from tsrt.data.cells import Kind
from tsrt.data.class_column import class_column, ends
from tsrt.data.grid import lay_out
from tsrt.data.header import name_columns
from tsrt.data.names import CLASS_NAMES, LABEL_NAMES, bare, is_id_name
from tsrt.data.options import ReadOptions
from tsrt.data.roles import assign_roles
from tsrt.data.sources import load_table
from tsrt.data.table import Table
from tsrt.data.tasks import Floats
from tsrt.data.values import read_columns
from tsrt.data.wording import counted, listed
from tsrt.errors import InputError

# A row of steps is one channel, named by its columns joined with this. A classifier saves the name.
_STEP_SEPARATOR = "\t"


@dataclass(frozen=True)
class Source:
    name: str
    keys: pd.DataFrame  # what the result calls each case
    series: list[Floats]
    labels: NDArray[np.str_] | None
    channels: list[str] | None = None  # their names, where the file has some

    @classmethod
    def from_cases(cls, cases: Cases) -> Self:
        keys = pd.DataFrame({"case": range(len(cases.series))})
        return cls(cases.source, keys, cases.series, cases.classes)

    def series_as(self, channels: Sequence[str] | None) -> list[Floats]:
        """The cases with the channels that a classifier was fitted on, in its order."""
        if not channels or not self.channels:
            return self.series
        fitted, own = (names[0].split(_STEP_SEPARATOR) for names in (channels, self.channels))
        if len(fitted) > 1 or len(own) > 1:
            return self._steps_as(fitted, own)
        if missing := [name for name in channels if name not in self.channels]:
            raise InputError(
                f"{self.name} lacks {listed(missing)}, which the classifier was fitted on. Its "
                f"channels are {listed(self.channels)}."
            )
        rows = [self.channels.index(name) for name in channels]
        return [case[rows] for case in self.series]

    def _steps_as(self, fitted: list[str], own: list[str]) -> list[Floats]:
        """The same steps are matched by name, and others are taken as they stand."""
        places = {name: place for place, name in enumerate(own)}
        order = [places[name] for name in fitted if name in places]
        if order == sorted(order):
            return self.series
        if sorted(fitted) != sorted(own):
            raise InputError(
                f"{self.name} has the steps {listed(own)}, in another order than those that the "
                f"classifier was fitted on: {listed(fitted)}. Put its columns in that order."
            )
        return [case[:, order] for case in self.series]


def read_case_table(
    path: Path, options: ReadOptions, label: str | None, needs_label: bool
) -> Source:
    """An id that has several rows is a case, with its targets as channels. Otherwise a row is."""
    table = load_table(path, options, "df")
    column = _label_column(table, label, needs_label)
    ids = _ids(table, column)
    is_long = ids and table.frame.duplicated(ids).any()
    source = _by_id(table, ids, column) if is_long else _by_row(table, ids, column)
    classes = "no labels" if column is None else f"labels in {column!r}"
    each = f"each {listed(ids)}" if is_long else "each row"
    table.tell(f"{counted(len(source.series), 'case')}, one for {each}; {classes}.")
    return source


def _label_column(table: Table, label: str | None, needed: bool) -> Hashable | None:
    wanted = LABEL_NAMES if label is None else (bare(label),)
    alike = [name for name in table.columns if bare(name) in wanted]
    if label is not None:
        return table.find([label])[0] if needed or alike else None
    alike = alike or _unlabelled_classes(table)
    if len(alike) > 1 or (needed and not alike):
        raise table.error(
            f"name the column of classes with --label; the columns are {listed(table.columns)}."
        )
    return next(iter(alike), None)


def _unlabelled_classes(table: Table) -> list[Hashable]:
    """A column named target that has one value a case; or with no header, an end of the rows."""
    options, frame = table.options, table.frame
    if options.targets:
        return []
    ids = _ids(table, None)
    if list(table.columns) == name_columns([], len(table.columns)) and not ids:
        cells = frame.iloc[:, ends(range(len(table.columns)))].astype(object).fillna("")
        end = class_column(cells.astype(str).to_numpy().tolist(), table.source)
        return [] if end is None or frame.iloc[:, end].is_unique else [table.columns[end]]
    named = [name for name in table.columns if bare(name) in CLASS_NAMES and name not in ids]
    return [
        name for name in named if not ids or frame.groupby(ids)[[name]].nunique().max().item() == 1
    ]


def _ids(table: Table, column: Hashable | None) -> list[Hashable]:
    if table.options.ids is not None:
        return table.find(table.options.ids)
    return [name for name in table.columns if name != column and is_id_name(name)]


def _texts(table: Table, column: Hashable) -> NDArray[np.str_]:
    codes, values = table.labels(column)
    if (codes < 0).any():
        raise table.error("there is no label. Fill it in.", int(codes.argmin()), column)
    return np.array([str(value) for value in values])[codes]


def _before_steps(names: list[Hashable]) -> list[Hashable]:
    """The leading columns that stand outside a numbered run, as Sample before t1, t2, t3."""
    stems = [re.sub(r"\d+", "", str(name)) for name in names]
    counts = Counter(stems)
    first = next((index for index, stem in enumerate(stems) if counts[stem] > 2), 0)
    if first and stems[first].startswith(stems[first - 1]):  # as t before t+1, t+2
        first -= 1
    return names[:first] if 2 * first < len(names) else []


def _by_row(table: Table, ids: list[Hashable], column: Hashable | None) -> Source:
    others = [name for name in table.columns if name != column and name not in ids]
    odd = _before_steps(others) + _before_steps(others[::-1])[::-1]
    if odd and not table.options.targets:
        table.tell(f"{listed(odd)} taken to name the cases, since the steps' columns are numbered.")
        ids, others = [*ids, *odd], [name for name in others if name not in odd]
    steps = table.find(table.options.targets or others)
    if len(steps) < 2:
        raise table.error("a row needs a column for each step. If rows are steps, add --id COL.")
    if table.is_text(steps[0]) and table.kind(steps[0]) is Kind.WORD:
        raise table.error(f"{steps[0]!r} holds text. If it names the cases, give it as --id.")
    values = np.column_stack(list(read_columns(table, steps, set(steps)).values()))
    keys = table.frame[ids].reset_index(drop=True) if ids else {"case": range(len(table))}
    labels = None if column is None else _texts(table, column)
    channel = _STEP_SEPARATOR.join(map(str, steps))
    return Source(table.source, pd.DataFrame(keys), list(values[:, None]), labels, [channel])


def _by_id(table: Table, ids: list[Hashable], column: Hashable | None) -> Source:
    if column is not None:
        _texts(table, column)  # refuses a blank
    keys: list[Any] = ids if column is None else [*ids, column]
    table = replace(table, options=replace(table.options, ids=keys))
    panel = lay_out(assign_roles(table, None), None, None)
    if (again := panel.ids.duplicated(ids)).any():
        raise table.error(
            f"{panel.series[int(again.argmax())].name} shares its id with another label. A case "
            "has one: give each stretch an id of its own."
        )
    series = []
    for one in panel.series:  # a target with no values was skipped
        series.append(case := np.full((len(panel.targets), len(one)), np.nan))
        case[[panel.targets.index(target) for target in one.targets]] = one.values
    labels = None if column is None else panel.ids[column].to_numpy(str)
    return Source(table.source, panel.ids[ids], series, labels, list(map(str, panel.targets)))
