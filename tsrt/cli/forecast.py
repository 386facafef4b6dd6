"""tsrt forecast: a file in, a table of quantiles out."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tsrt.cli.options import (
    AllowNegative,
    ContextLength,
    Device,
    Model,
    Period,
    Precision,
    given,
    help_panel,
    quantiles_option,
    read_levels,
)
from tsrt.cli.tables import File, Out, Plot, check_outputs, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError, whole_number
from tsrt.names import DEFAULT_FORECASTER

if TYPE_CHECKING:
    from tsrt.context.cases import Context
    from tsrt.context.forecaster import ContextForecast


_text_option = help_panel("Text")


@reads_table()
def command(
    file: File,
    horizon: Annotated[int, typer.Option(metavar="N", help="How many steps to forecast.")],
    options: ReadOptions,
    future: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Covariates' values over the forecast.")
    ] = None,
    quantiles: Annotated[list[str] | None, quantiles_option("0.1,0.5,0.9")] = None,
    allow_negative: AllowNegative = False,
    context_length: ContextLength = None,
    cross_learning: Annotated[
        bool, typer.Option("--cross-learning", help="Let ids inform one another's forecasts.")
    ] = False,
    out: Out = None,
    plot: Plot = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Forecast a Parquet folder on this Ray cluster."),
    ] = None,
    context: Annotated[
        str | None, _text_option("What you know of the time ahead.", metavar="TEXT")
    ] = None,
    notes: Annotated[
        list[Path] | None, _text_option("Dated notes; repeatable.", metavar="FILE")
    ] = None,
    llm: Annotated[
        str | None,
        _text_option(
            "A hub name, folder or URL. By default the model's own, or Qwen3-4B.", metavar="NAME"
        ),
    ] = None,
    trust: Annotated[
        Literal["auto", "full"] | None,
        _text_option("auto, the default, weighs the text; full believes it.", metavar="MODE"),
    ] = None,
    text_tokens: Annotated[
        int | None, _text_option("The most text in a prompt. The oldest is cut.", metavar="N")
    ] = None,
    model: Model = DEFAULT_FORECASTER,
    period: Period = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Forecast the series in a file. An id's targets are forecast jointly, and ids apart."""
    from tsrt.data.reader import read_panel
    from tsrt.data.tasks import MAX_HORIZON
    from tsrt.forecast.frames import add_forecast, value_columns, with_median

    whole_number("--horizon", horizon, most=MAX_HORIZON)
    levels = read_levels(quantiles) if quantiles else [0.1, 0.5, 0.9]
    has_text = context is not None or bool(notes)
    reading = given(llm=llm, trust=trust, text_tokens=text_tokens)
    if context and context.isdecimal():
        raise InputError(f"--context takes text. For a history, give --context-length {context}.")
    if context and os.path.isfile(context):  # noqa: PTH113 (Path raises on a long text)
        raise InputError("--context takes text, not a file's name. For dated notes, give --notes.")
    if reading and not has_text:
        flag = next(iter(reading)).replace("_", "-")
        raise InputError(f"--{flag} is for reading text. Add --context or --notes.")
    if ray is not None:
        from tsrt.data.wording import counted
        from tsrt.serve.bulk import BulkForecast, forecast_on_ray

        local = given(future=future, plot=plot, context=context, notes=notes or None, period=period)
        if flags := [*local, *["cross-learning"] * cross_learning]:
            raise InputError(f"--{flags[0]} does not work with --ray. Leave one of them out.")
        job = BulkForecast(
            options, horizon, levels, model, device, precision, context_length, allow_negative
        )
        note(f"Wrote {counted(forecast_on_ray(job, file, out, ray), 'row')} to {out}.")
        return

    check_outputs(file, future, *notes or (), out=out, plot=plot)
    panel = read_panel(file, options, future, horizon)
    loading = {"name": model, "device": device, "precision": precision, **given(period=period)}
    request = {
        "tasks": panel.tasks(horizon),
        "prediction_length": horizon,
        "quantile_levels": with_median(levels),
        "context_length": context_length,
        "cross_learning": cross_learning,
        "allow_negative": allow_negative,
    }
    beside: tuple[Any, ...] = ()
    if has_text:
        from tsrt.context import frames

        rows = panel.future_rows(horizon, [*value_columns(levels), *frames.TEXT_COLUMNS])
        contexts = frames.read_contexts(panel, horizon, context, notes, options.day_first)
        result = _with_text(loading, request, contexts, reading)
        forecast, beside = result.quantiles, (result.numbers_only[..., -1], result.trust)
        table = frames.add_forecast(rows, result, levels)
    else:
        rows = panel.future_rows(horizon, value_columns(levels))
        forecast = _from_numbers(loading, request)
        table = add_forecast(rows, forecast, levels)
    if plot is not None:  # first, since a reader such as `head` may close the pipe
        from tsrt.plots import plot_forecast

        plot_forecast(panel, forecast, with_median(levels), plot, *beside)
    write_table(table, out)


def _from_numbers(loading: dict[str, Any], request: dict[str, Any]) -> Any:
    from tsrt.forecast.forecaster import Forecaster  # torch, now that the input is known to be good

    return Forecaster.from_pretrained(**loading).predict_tasks(**request)


def _with_text(
    loading: dict[str, Any],
    request: dict[str, Any],
    contexts: list["Context"],
    reading: dict[str, Any],
) -> "ContextForecast":
    import numpy as np

    from tsrt.context.cases import MAX_HORIZON

    if is_worded := any(context.text or context.notes for context in contexts):
        whole_number("With text, --horizon", request["prediction_length"], most=MAX_HORIZON)

    from tsrt.context.forecaster import ContextForecast, ContextForecaster

    if not is_worded:  # so no language model is fetched
        note("There is no text to read, so this is the numbers-only forecast.")
        forecast = _from_numbers(loading, request)
        return ContextForecast(forecast, forecast, np.zeros(len(forecast)))
    forecaster = ContextForecaster.from_pretrained(**loading, **reading)
    result = forecaster.predict_tasks(**request, contexts=contexts)
    if ignored := np.count_nonzero(result.trust == 0):
        which = f" for {ignored:,} of {len(result.trust):,} targets" * (len(result.trust) > 1)
        steps = forecaster.reader.prompter.style.note_steps
        window = f" Notes from the last {steps} steps are read." * any(c.notes for c in contexts)
        mend = " --trust full follows all that is read." * (forecaster.trust == "auto")
        note(f"The text got no trust{which}, which leaves the numbers-only forecast.{window}{mend}")
    return result
