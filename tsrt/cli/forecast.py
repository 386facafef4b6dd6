"""tsrt forecast: a file in, a table of quantiles out."""

from pathlib import Path
from typing import Annotated

import typer

from tsrt.cli.options import Device, Model, Precision
from tsrt.cli.tables import File, Out, Plot, check_outputs, reads_table, write_table
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError, whole_number


@reads_table()
def command(
    file: File,
    horizon: Annotated[int, typer.Option(metavar="N", help="How many steps to forecast.")],
    options: ReadOptions,
    future: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Covariates' values over the forecast.")
    ] = None,
    quantiles: Annotated[str, typer.Option(help="Levels, with commas between.")] = "0.1,0.5,0.9",
    allow_negative: Annotated[
        bool, typer.Option("--allow-negative", help="Let a series that touches zero go below it.")
    ] = False,
    context_length: Annotated[
        int | None, typer.Option(metavar="N", help="Use only the latest N steps.", min=1)
    ] = None,
    cross_learning: Annotated[
        bool, typer.Option("--cross-learning", help="Let ids inform one another's forecasts.")
    ] = False,
    out: Out = None,
    plot: Plot = None,
    model: Model = "amazon/chronos-2",
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Forecast the series in a file. An id's targets are forecast jointly, and ids apart."""
    from tsrt.data.reader import read_panel
    from tsrt.data.tasks import MAX_HORIZON
    from tsrt.forecast.frames import add_forecast, value_columns, with_median

    whole_number("--horizon", horizon, most=MAX_HORIZON)
    levels = _levels(quantiles)
    check_outputs(file, future, out=out, plot=plot)
    panel = read_panel(file, options, future, horizon)
    rows = panel.future_rows(horizon, value_columns(levels))
    tasks = panel.tasks(horizon)

    from tsrt.forecast.forecaster import Forecaster  # torch, now that the input is known to be good

    forecast = Forecaster.from_pretrained(model, device, precision).predict_tasks(
        tasks,
        horizon,
        with_median(levels),
        context_length=context_length,
        cross_learning=cross_learning,
        allow_negative=allow_negative,
    )
    if plot is not None:  # first, since a reader such as `head` may close the pipe
        from tsrt.plots import plot_forecast

        plot_forecast(panel, forecast, with_median(levels), plot)
    write_table(add_forecast(rows, forecast, levels), out)


def _levels(text: str) -> list[float]:
    try:
        levels = [float(level) for level in text.replace(",", " ").split()]
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise InputError(f"--quantiles takes levels between 0 and 1, as 0.1,0.5,0.9, not {text!r}.")
    return list(dict.fromkeys(levels))
