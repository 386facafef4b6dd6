"""`tsrt backtest`: how well a model would have forecast a file's own past."""

from pathlib import Path
from typing import Annotated

import typer

from tsrt.cli.options import (
    AllowNegative,
    ContextLength,
    Device,
    Horizon,
    Known,
    Model,
    Period,
    Precision,
    given,
    help_panel,
    quantiles_option,
    read_levels,
)
from tsrt.cli.tables import File, Out, Plot, check_outputs, reads_table, write_table
from tsrt.data.options import ReadOptions
from tsrt.names import DEFAULT_FORECASTER

_origins = help_panel("Origins")


@reads_table()
def command(
    file: File,
    horizon: Horizon,
    options: ReadOptions,
    windows: Annotated[
        int | None, _origins("Forecasts a series. Default: up to 20, in its last fifth.")
    ] = None,
    step: Annotated[int | None, _origins("Steps between origins. Default: the horizon.")] = None,
    start: Annotated[
        str | None, _origins("The first time to forecast, as 2024-03-01.", metavar="TIME")
    ] = None,
    allow_seen: Annotated[
        bool, _origins("Score a tuned model even on the data that it was tuned on.")
    ] = False,
    known: Known = None,
    quantiles: Annotated[list[str] | None, quantiles_option("the deciles")] = None,
    season: Annotated[
        int | None, typer.Option(help="Steps in a season, for MASE and seasonal naive.")
    ] = None,
    context_length: ContextLength = None,
    allow_negative: AllowNegative = False,
    by_series: Annotated[bool, typer.Option(help="One row for each series and target.")] = False,
    out: Out = None,
    forecasts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every forecast.")
    ] = None,
    plot: Plot = None,
    model: Model = DEFAULT_FORECASTER,
    period: Period = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Forecast FILE's own past from rolling origins, and score that beside seasonal naive."""
    from tsrt.forecast.panels import read_with_known
    from tsrt.forecast.quantiles import DECILES

    levels = read_levels(quantiles) if quantiles else DECILES
    check_outputs(file, out=out, forecasts=forecasts, plot=plot)
    panel = read_with_known(file, options, known or ())  # a bad file need not wait for torch

    from tsrt.forecast.backtesting import backtest

    result = backtest(
        model,
        panel,
        horizon,
        windows=windows,
        step=step,
        start=start,
        known_covariates=known,
        quantile_levels=levels,
        season=season,
        context_length=context_length,
        allow_seen=allow_seen,
        keep_forecasts=bool(forecasts or plot),
        predict_options={"allow_negative": allow_negative},
        model_options=given(period=period),
        device=device,
        precision=precision,
    )
    if forecasts is not None:
        write_table(result.forecasts, forecasts)
    if plot is not None:
        result.plot(plot)
    # Last, since a reader such as `head` may close the pipe.
    write_table(result.by_series if by_series else result.overall.reset_index(), out)
