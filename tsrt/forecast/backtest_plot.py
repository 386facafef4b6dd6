"""A backtest's latest forecasts, drawn over what happened."""

from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from tsrt.forecast.metrics import last_season, metrics_of
from tsrt.forecast.origins import Indices
from tsrt.plots import Chart, draw_forecast, draw_history, small_multiples

if TYPE_CHECKING:
    from tsrt.forecast.backtest_result import Backtest

SHOWN_STEPS = 100
SHOWN_WINDOWS = 24
NAIVE, ORIGIN = "#d9822b", "#9aa0a6"


def plot_backtest(result: "Backtest", path: str | PathLike[str]) -> None:
    panel, origins, quantiles = result.panel, result.origins, result.quantiles
    scores = metrics_of(result.sums)["MASE"]
    places = (
        (i, row) for i, series in enumerate(panel.series) for row in range(len(series.targets))
    )
    counts = np.array([len(series.targets) for series in panel.series])[origins.owners]
    first_rows = counts.cumsum() - counts
    with small_multiples(panel, path) as charts:
        for chart, (owner, row), (ours, naive) in zip(charts, places, scores, strict=False):
            own = np.flatnonzero(origins.owners == owner)
            shown = own[_latest(origins.steps[own], result.prediction_length)]
            _draw(chart, result, origins.steps[shown], quantiles[first_rows[shown] + row])
            note = f"MASE {ours:.3g}, naive {naive:.3g}" if ours == ours else "no MASE"
            if len(shown) < len(own):
                note += f" over {len(own):,} windows; {len(shown)} shown"
            low, high = chart.axes.get_ylim()
            chart.axes.set_ylim(low, high + 0.1 * (high - low))  # room for the note
            chart.axes.annotate(note, (0.01, 0.99), xycoords="axes fraction", va="top", fontsize=8)


def _latest(steps: Indices, horizon: int) -> list[int]:
    """The last windows that do not overlap, as many as stay legible."""
    picked: list[int] = []
    for index in reversed(range(len(steps))):
        span = steps[-1] + horizon - steps[index]
        if len(picked) == SHOWN_WINDOWS or (len(picked) > 1 and span > SHOWN_STEPS):
            break
        if not picked or steps[index] + horizon <= steps[picked[-1]]:
            picked.append(index)
    return picked[::-1]


def _draw(chart: Chart, result: "Backtest", steps: Indices, forecasts: np.ndarray) -> None:
    (axes, series, values), horizon = chart, result.prediction_length
    first, end = (steps[0], steps[-1] + horizon) if len(steps) else (0, len(series))
    start = max(first - max(horizon, (end - first) // 4, 12), 0)
    draw_history(axes, series.times(start, end), values[start:end], label="actual")
    for origin, quantiles in zip(steps, forecasts, strict=True):
        times = series.times(origin, origin + horizon)
        draw_forecast(axes, times, quantiles, result.quantile_levels)
        naive = last_season(values[None, :origin], result.season, horizon)[0]
        positions = np.asarray(axes.lines[-1].get_xdata())  # the median's
        (line,) = axes.plot(positions, naive, "--" if horizon > 1 else "_", label="seasonal naive")
        line.set(color=NAIVE, linewidth=0.8, zorder=1.5)
        if horizon > 1:
            axes.axvline(positions[0], ymax=0.9, color=ORIGIN, linewidth=0.7, linestyle=":")
