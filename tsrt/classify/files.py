"""Cases from a classification file, or from a table that has a row or an id for each."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.cases import Cases
from tsrt.data.cells import Kind
from tsrt.data.class_column import class_column, ends
from tsrt.data.grid import lay_out
from tsrt.data.header import name_columns
from tsrt.data.ids import find_ids, group_rows
from tsrt.data.layouts import FEWEST_NUMBERED
from tsrt.data.names import CLASS_NAMES, LABEL_NAMES, bare, is_id_name
from tsrt.data.options import ReadOptions
from tsrt.data.roles import assign_roles, drop_timeless_rows
from tsrt.data.sources import load_table
from tsrt.data.table import Table
from tsrt.data.tasks import Floats
from tsrt.data.time_column import TimeFinder
from tsrt.data.values import read_columns
from tsrt.data.wording import counted, listed
from tsrt.errors import InputError

# A row of steps is one channel, named by its columns joined with this. A classifier saves the name.
_STEP_SEPARATOR = "\t"
_CASE_NAMES = ("run", "trial")


class Fitted(NamedTuple):
    """The channels of the cases that a classifier was fitted on."""

    channels: int
    names: Sequence[str] | None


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
    path: Path,
    options: ReadOptions,
    label: str | None,
    needs_label: bool,
    fitted: Fitted | None = None,
) -> Source:
    """Where rows are steps, an id is a case, with its targets as channels. Otherwise a row is."""
    table = load_table(path, options, "df")
    column = _label_column(table, label, needs_label)
    if (ids := _ids_of_steps(table, column, fitted)) is None:
        source, each = _by_row(table, _ids(table, column), column), ", one for each row"
    else:
        if label is None and bare(column) not in LABEL_NAMES and _varies(table, column, ids):
            column = None  # a target that holds values
        source, each = _by_id(table, ids, column), f", one for each {listed(ids)}" * bool(ids)
    classes = "no labels" if column is None else f"labels in {column!r}"
    table.tell(f"{counted(len(source.series), 'case')}{each}; {classes}.")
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


def _ids_of_steps(
    table: Table, column: Hashable | None, fitted: Fitted | None
) -> list[Hashable] | None:
    """If rows are steps, the columns that tell cases apart, if any. None if each row is a case."""
    options, named = table.options, _ids(table, column)
    if named and table.frame.duplicated(named).any():
        return named
    if options.ids:
        return None
    others = [name for name in table.columns if name != column and name not in named]
    stems = Counter(re.sub(r"\d+", "", str(name)) for name in options.targets or others)
    run = max(stems.values(), default=0)
    numbered = run > 2
    are_steps = options.time is not None
    if fitted and not are_steps:
        names = fitted.names[0].split(_STEP_SEPARATOR) if fitted.names else []
        has_names = bool(names) and set(names) <= set(map(str, others))
        are_steps = fitted.channels > 1 or (has_names and len(names) == 1)
        if not are_steps and (numbered or has_names):
            return None

    finder = TimeFinder(table, [column])
    times = finder.named(table.find(options.time)) if options.time else None
    times = finder.find() if options.time is None else times
    if times is not None:
        table, times = drop_timeless_rows(table, times)
    elif not are_steps and (named or run >= FEWEST_NUMBERED):
        return None
    taken = [*(times.columns if times else ()), *table.find(options.targets or ())]
    free = [name for name in others if name not in taken and not finder.is_date_like(name)]
    ids = find_ids(table, times, free, _CASE_NAMES) if options.ids is None else []
    if not are_steps and (numbered or times is None) and _varies(table, column, ids):
        return None
    if not are_steps and numbered and times is None and not ids:
        return None
    if options.ids is None and not ids and (blocks := find_ids(table, None, free, _CASE_NAMES)):
        raise table.error(
            f"{blocks[0]!r} may name cases that follow one another. If so, give --id {blocks[0]}; "
            "if the table is one case, --id none."
        )
    return ids


def _varies(table: Table, column: Hashable | None, ids: list[Hashable]) -> bool:
    """Whether a column has two values in one case."""
    if column is None:
        return False
    codes = pd.Series(table.labels(column)[0])
    return bool(codes[codes >= 0].groupby(group_rows(table, ids)[codes >= 0]).nunique().max() > 1)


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
    if not ids and _varies(table, column, ids):
        raise table.error(
            f"its rows are the steps of one case, but {column!r} changes. Name the column that "
            "tells the cases apart with --id."
        )
    keys: list[Any] = ids if column is None else [*ids, column]
    table = replace(table, options=replace(table.options, ids=keys))
    panel = lay_out(assign_roles(table, None), None, None, "values")
    if ids and (again := panel.ids.duplicated(ids)).any():
        raise table.error(
            f"{panel.series[int(again.argmax())].name} shares its id with another label. A case "
            "has one: give each stretch an id of its own."
        )
    series = []
    for one in panel.series:  # a target with no values was skipped
        series.append(case := np.full((len(panel.targets), len(one)), np.nan))
        case[[panel.targets.index(target) for target in one.targets]] = one.values
    labels = None if column is None else panel.ids[column].to_numpy(str)
    cases = panel.ids[ids] if ids else pd.DataFrame({"case": [0]})
    return Source(table.source, cases, series, labels, list(map(str, panel.targets)))
