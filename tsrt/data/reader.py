"""The one reader: a file or a data frame to a `Panel` of series."""

from os import PathLike

import numpy as np
import pandas as pd

from tsrt.data.grid import lay_out
from tsrt.data.layouts import one_row_a_step
from tsrt.data.options import ReadOptions
from tsrt.data.panel import Panel
from tsrt.data.roles import assign_roles
from tsrt.data.sources import load_table

Source = str | PathLike[str] | pd.DataFrame


@np.errstate(invalid="ignore")  # infinities pass through the guesses before they are reported
def read_panel(
    source: Source,
    options: ReadOptions | None = None,
    future: Source | None = None,
    horizon: int | None = None,
) -> Panel:
    """Read series from a file, "-" for standard input, or a data frame.

    `future` holds covariates' values after the history. With `horizon`, it must reach that far.
    What was inferred is logged, repairs are `InputWarning`s and bad input is an `InputError`.
    """
    options = options or ReadOptions()
    table = one_row_a_step(load_table(source, options, "df"))
    ahead = None if future is None else load_table(future, options.for_future(), "future_df")
    return lay_out(assign_roles(table, ahead), ahead, horizon)
