"""What the reader makes of a table: series on their regular grid."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.calendars import Calendar
from tsrt.data.tasks import Floats, Task, make_task
from tsrt.errors import InputError

MAX_RESULT_ROWS = 200_000_000


@dataclass(frozen=True, slots=True)
class Series:
    """One id's targets, from its first row to its last observed value. NaN is missing."""

    key: tuple[Any, ...]  # its value in each id column
    name: str  # as messages call it: "store 'A'"
    targets: tuple[Hashable, ...]  # the panel's, less any that were skipped for this id
    values: Floats  # [targets, time]
    covariates: dict[Hashable, NDArray[Any]]  # floats or objects; they may run on past `values`
    calendar: Calendar
    anchor: int  # the calendar's stamp for the last step of `values`

    def __len__(self) -> int:
        return self.values.shape[1]

    def times(self, start: int = 0, stop: int | None = None) -> pd.Index:
        """The times of steps `start` to `stop`, which may lie past the end of the history."""
        steps = np.arange(start, len(self) if stop is None else stop) - (len(self) - 1)
        return self.calendar.times(np.array([self.anchor]), steps)

    def task(
        self, horizon: int, origin: int | None = None, known: Collection[Hashable] | None = None
    ) -> Task:
        """The task of forecasting from step `origin`, by default the end of the history.

        Nothing from `origin` on is used but the covariates in `known`. By default those are the
        ones with values past the end of the history. A constant covariate is left out.
        """
        origin = len(self) if origin is None else origin
        past, future = {}, {}
        for name, column in self.covariates.items():
            ahead = len(column) > len(self) if known is None else name in known
            seen = column[: origin + horizon * ahead]
            if not _varies(seen):
                continue
            past[name] = seen[:origin]
            if ahead:
                future[name] = np.full(horizon, np.nan, dtype=column.dtype)
                future[name][: len(seen) - origin] = seen[origin:]
        return make_task(self.name, self.values[:, :origin], past, future, horizon=horizon)


@dataclass(frozen=True, slots=True)
class Panel:
    """The series of one table, in the order in which their ids first appear."""

    source: str  # as messages call it: "sales.csv", "df"
    series: list[Series]
    ids: pd.DataFrame  # one row a series, one column an id column, in the table's own types
    time_column: Hashable
    targets: tuple[Hashable, ...]
    covariates: tuple[Hashable, ...]
    calendar: Calendar

    def tasks(self, horizon: int) -> list[Task]:
        return [series.task(horizon) for series in self.series]

    def rows(self, steps: int = 1) -> pd.DataFrame:
        """The id columns and `target_name`: `steps` rows for each target of each series."""
        counts = np.array([len(series.targets) for series in self.series])
        frame = self.ids.take(np.repeat(np.arange(len(counts)), counts * steps))
        names = pd.Index([name for series in self.series for name in series.targets])
        frame = frame.reset_index(drop=True)
        frame["target_name"] = names.repeat(steps)
        return frame

    def future_rows(self, horizon: int, value_columns: Sequence[str] = ()) -> pd.DataFrame:
        """`rows` with the times of the next steps. Refuses a clash with `value_columns`."""
        for name in ("target_name", *value_columns):
            if name in self.ids.columns or name == self.time_column:
                raise InputError(
                    f"{self.source}: the result has a column {name!r} of its own. Rename yours."
                )
        anchors = np.array([series.anchor for series in self.series for _ in series.targets])
        if len(anchors) * horizon > MAX_RESULT_ROWS:
            raise InputError(
                f"{len(anchors):,} series x {horizon:,} steps is over the limit of "
                f"{MAX_RESULT_ROWS:,} rows. Forecast fewer at a time."
            )
        times = self.calendar.times(anchors[:, None], np.arange(1, horizon + 1))
        frame = self.rows(horizon)
        frame.insert(self.ids.shape[1], self.time_column, times)
        return frame


def _varies(column: NDArray[Any]) -> bool:
    if column.dtype == object:
        return len(pd.unique(column)) > 1
    return bool(np.fmin.reduce(column, initial=np.inf) < np.fmax.reduce(column, initial=-np.inf))
