"""Last rows that hold a plan, such as promotions beside blank sales, and not a late sensor."""

import shlex
from collections.abc import Hashable
from itertools import compress

import numpy as np
import pandas as pd

from tsrt.data.calendars import Ints
from tsrt.data.roles import Roles
from tsrt.data.table import Table
from tsrt.data.tasks import Floats
from tsrt.data.wording import listed

_FEW_LEVELS = 5


def refuse_planned_rows(roles: Roles, values: Floats, ends: Ints, horizon: int | None) -> None:
    """As a target, a plan would put off the forecast's start. `ends` is [targets, series]."""
    lags = np.where(ends > 0, ends.max(axis=0) - ends, 0)
    behind = np.mean(lags > 0, axis=1) >= 0.5
    ahead = ~behind & ends.any(axis=1)
    if not behind.any() or not ahead.any():
        return
    scheduled = np.array([_is_schedule(row) for row in values])
    lag = np.median(lags[behind], axis=1)
    fits_horizon = horizon is not None and horizon > 1 and np.all(lag == horizon)
    # One row is a late reading, and more than the history before them is a sensor that died.
    could_be_planned = np.all(
        (lag >= min(horizon or 2, 2)) & (lag <= np.median(ends[behind], axis=1))
    )
    has_schedule = scheduled[ahead].all() and not scheduled[behind].all()
    if fits_horizon or (could_be_planned and has_schedule):
        table = roles.table
        blank, known = (list(compress(roles.targets, which)) for which in (behind, ahead))
        both = [_option(table, "targets", blank), _option(table, "covariates", known)]
        raise table.error(
            f"the last rows have {listed(known)} but no {listed(blank)}. If they are a plan, give "
            f"{(' ' if table.from_file else ', ').join(both)}. Otherwise name each column to "
            f"forecast with {table.option('targets')}."
        )


def _is_schedule(values: Floats) -> bool:
    """A few levels, as a flag has; or values that stand for a while, as prices do."""
    values = values[~np.isnan(values)]
    if len(values) < 4 * _FEW_LEVELS:
        return False
    if len(pd.unique(values)) <= _FEW_LEVELS:
        return True
    stays = (values[1:] == values[:-1])[values[1:] != 0]  # rain and rare sales stay only at 0
    return bool(stays.mean() >= 0.8)


def _option(table: Table, name: str, columns: list[Hashable]) -> str:
    if not table.from_file:
        return table.option(name, columns)
    flags = [table.option(name, shlex.quote(str(column))) for column in columns[:6]]
    return " ".join(flags) + " ..." * (len(columns) > 6)
