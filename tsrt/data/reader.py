"""The one reader: a file or a data frame to a `Panel` of series."""

from os import PathLike

import numpy as np
import pandas as pd

from tsrt.data.grid import Keep, lay_out
from tsrt.data.header import name_columns
from tsrt.data.layouts import FEWEST_NUMBERED, one_row_a_step
from tsrt.data.names import CASES_FILE
from tsrt.data.options import ReadOptions
from tsrt.data.panel import Panel
from tsrt.data.roles import assign_roles
from tsrt.data.sources import load_table, not_a_table
from tsrt.data.table import Table

Source = str | PathLike[str] | pd.DataFrame


@np.errstate(invalid="ignore")  # infinities pass through the guesses before they are reported
def read_panel(
    source: Source,
    options: ReadOptions | None = None,
    future: Source | None = None,
    horizon: int | None = None,
    keep: Keep = "history",
) -> Panel:
    """Read series from a file, "-" for standard input, or a data frame.

    `future` holds covariates' values after the history. With `horizon`, it must reach that far.
    What was inferred is logged, repairs are `InputWarning`s and bad input is an `InputError`.
    """
    options = options or ReadOptions()
    loaded = load_table(source, options, "df")
    if keep == "history" and _is_archive_file(loaded):
        raise not_a_table(loaded.source, "If it has no classes, give --series-in rows or columns.")
    table = one_row_a_step(loaded)
    if keep == "rows" and len(table) != len(loaded):  # blanks at a row's ends are padding
        keep = "values"
    ahead = None if future is None else load_table(future, options.for_future(), "future_df")
    return lay_out(assign_roles(table, ahead), ahead, horizon, keep)


def _is_archive_file(table: Table) -> bool:
    """Named as UCR files are, with no header, and many columns that begin with numbers."""
    return (
        bool(CASES_FILE.search(table.source))
        and table.options.series_in is None
        and len(table.columns) > FEWEST_NUMBERED
        and table.columns == name_columns([], len(table.columns))
        and table.numbers(table.columns[0]) is not None
    )
